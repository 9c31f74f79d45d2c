"""The store's workload: users who put, get, delete and list, and move from peer to peer.

A few keys are contended. Others are written once, so that no later write can hide their loss.
"""

import functools
import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from random import Random

import trio

from ringway import Bucket, Entry, Peer
from ringway.store.shard import replica_set
from ringway.testing.history import History, RecordedBucket, RecordedWrite
from ringway_overlay.tasks import Signal, for_each, open_nursery
from ringway_overlay.world.simulated import Machine
from ringway_tools.lab.nemesis.run import NemesisTest
from ringway_tools.lab.store.audit import StoreChecker
from ringway_tools.lab.store.disks import DiskTracker
from ringway_tools.lab.store.replicas import holders_of, shard_for
from ringway_tools.rows import Row

BUCKETS = {"sharded": False, "everywhere": True}  # whether each is `everywhere`

_SESSIONS = ("ann", "bob", "cat", "dan", "eve")
_WITHOUT_SESSION = 2  # and a resident
_TAGS = ("{a}", "{b}", "{c}", "{d}")
_SHARDED_KEYS = (("{a}1", "{a}2"), ("{b}1", "{b}2"), ("{c}1",), ("{d}1",), ("x",), ("y",))
_EVERYWHERE_KEYS = ("{a}1", "{b}1", "x", "y")

SHARDS = len(_SHARDED_KEYS)

# Each choice, with how many in a hundred take it.
_BUCKET_SHARES = {"sharded": 65, "everywhere": 35}
_CALLS = {"get": 30, "list": 10, "put": 17, "put beside": 5, "put once": 13, "delete": 7}
_CALLS |= {"put replacing": 12, "delete replacing": 6}
_CALLS_OF_A_RESIDENT = {"get": 15, "put": 50, "put once": 35}

_MOVE_CHANCE = 0.4  # that a user moves to another peer, before each operation
_AWAIT_RESTART_TIMEOUT = 6.0
_SAME_KEY_CHANCE = 0.4
_NO_THINK_CHANCE = 0.5  # that the next operation begins while the last is still spreading
_CANCEL_CHANCE = 0.03
_MAX_TIME_TO_CANCEL = 0.3
_MEAN_THINK_TIME = 1.5

_TOMBSTONE_RETENTION = 10.0  # shorter than a partition or a crash, so replicas miss tombstones
_AWAIT_WRITE_TIMEOUT = 5.0  # an aimed fault waits so long for a write to begin


@dataclass
class _User:
    session: str | None
    peer: Peer
    is_resident: bool = False  # it keeps to one machine, and to the bucket that is local there
    token: str | None = None
    bucket: str = "sharded"
    key: str = "{a}1"
    entries: list[Entry] = field(default_factory=list)  # as it last read them, however long ago


class _Users:
    """Eight users, of whom five have a session that moves with them as a token."""

    def __init__(self, test: NemesisTest, history: History, shards: int) -> None:
        sharded = tuple(itertools.chain(*_SHARDED_KEYS[:shards]))
        self._keys = {"sharded": sharded, "everywhere": _EVERYWHERE_KEYS}
        self._tags = _TAGS[:shards]
        self._test = test
        self._history = history
        self._random = test.random
        self._once = itertools.count()
        names = [*_SESSIONS, *[None] * _WITHOUT_SESSION]
        self._users = [_User(name, test.random.choice(test.nodes.peers)) for name in names]
        self._users.append(
            _User(None, test.random.choice(test.nodes.hosts), True, bucket="everywhere")
        )
        self._calling: Peer | None = None
        self._writing: tuple[Peer, RecordedWrite] | None = None
        self._began_writing = Signal()
        history.on_writing.append(self._on_writing)

    async def run(self) -> None:
        await for_each(self._users, self._keep_operating)

    async def next_write(
        self, is_wanted: Callable[[Peer, RecordedWrite], bool]
    ) -> tuple[Peer, RecordedWrite]:
        """Return as a wanted write begins."""
        await self._began_writing.wait()
        while not (self._writing and is_wanted(*self._writing)):
            await self._began_writing.wait()
        return self._writing

    async def look_back(self) -> None:
        """Have each session read everything. One that knows of a wiped write may be refused."""

        async def read_all(user: _User) -> None:
            session = self._random.choice(self._test.nodes.peers).session(user.token)
            for name, everywhere in BUCKETS.items():
                with around(f"the last list of {name} by {user.session}"):
                    await self._recording(user, session.bucket(name, everywhere=everywhere)).list()

        checker = self._test.checker
        around = checker.attempt if self._history.record.wipes else checker.insist
        await for_each((user for user in self._users if user.session), read_all)

    async def _keep_operating(self, user: _User) -> None:
        test, random = self._test, self._random
        while test.generator.take():
            await self._choose_peer(user)
            if random.random() > _SAME_KEY_CHANCE:
                user.bucket = user.bucket if user.is_resident else _draw(random, _BUCKET_SHARES)
                user.key = random.choice(self._keys[user.bucket])
            with test.checker.attempt("a call on a bucket"):
                await test.swarm.run(user.peer, functools.partial(self._operate, user))
            if random.random() > _NO_THINK_CHANCE:
                await test.generator.think(_MEAN_THINK_TIME)

    async def _choose_peer(self, user: _User) -> None:
        """A user whose peer has crashed may wait a little for it, and take its session back."""
        nodes = self._test.nodes
        if user.is_resident or self._random.random() > _MOVE_CHANCE:
            with trio.move_on_after(_AWAIT_RESTART_TIMEOUT):
                user.peer = await nodes.living(user.peer)
                return
        user.peer = await nodes.anyone(self._random)

    async def _operate(self, user: _User, peer: Peer) -> None:
        random, self._calling = self._random, peer
        session = peer.session(user.token) if user.session else None
        bucket = (session or peer).bucket(user.bucket, everywhere=BUCKETS[user.bucket])
        cancels = random.random() < _CANCEL_CHANCE
        timeout = random.uniform(0, _MAX_TIME_TO_CANCEL) if cancels else math.inf
        try:
            with trio.move_on_after(timeout):
                await self._call(user, self._recording(user, bucket))
        finally:
            user.token = session.token() if session else None

    def _on_writing(self, write: RecordedWrite) -> None:
        """It comes before the operation first waits. A tiny run may end with no user's write."""
        if self._calling:
            self._writing = self._calling, write
            self._began_writing.notify()

    async def _call(self, user: _User, bucket: RecordedBucket) -> None:
        random, key = self._random, user.key
        read = [each for each in user.entries if each.bucket == user.bucket]
        entry = random.choice(read) if read else None
        match _draw(random, _CALLS_OF_A_RESIDENT if user.is_resident else _CALLS):
            case "put":
                await bucket.put(key)
            case "put beside":
                await bucket.put(key, replacing=None)
            case "put once":
                await bucket.put(f"{random.choice(self._tags)}once{next(self._once)}")
            case "put replacing" if entry:
                await bucket.put(entry.key, replacing=entry)
            case "delete":
                await bucket.delete(key)
            case "delete replacing" if entry:
                await bucket.delete(entry.key, replacing=entry)
            case "list":
                self._remember(user, await bucket.list(random.choice(["", *self._tags])))
            case _:
                self._remember(user, [*filter(None, [await bucket.get(key)])])

    def _remember(self, user: _User, entries: list[Entry]) -> None:
        if contested := [each for each in entries if each.key in self._keys[user.bucket]]:
            user.entries = [each for each in user.entries if each.bucket != user.bucket] + contested

    def _recording(self, user: _User, bucket: Bucket) -> RecordedBucket:
        everywhere = BUCKETS[bucket.name]
        return self._history.recording(bucket, everywhere=everywhere, session=user.session)


def _draw(random: Random, shares: dict[str, int]) -> str:
    return random.choices(list(shares), list(shares.values()))[0]


class StoreWorkload:
    """The users and their checker, with the tracking of disks that wipes call for."""

    def __init__(self, test: NemesisTest, shards: int = SHARDS) -> None:
        swarm, nodes = test.swarm, test.nodes
        self._test = test
        self._audit = StoreChecker(swarm, test.checker)
        self._history = history = self._audit.history
        self._disks = DiskTracker(history, [*map(swarm.site, nodes.peers)], len(nodes.hosts))
        self._users = _Users(test, history, shards)
        self._wiped: list[Machine] = []
        self._succeeded, self._during_faults = 0, 0.0
        test.anomalies.on_disturbance.append(history.disturbance)
        test.nemesis.on_wipe += [self._disks.wipe, self._wiped.append]

    async def setup(self) -> None:
        await self._test.background.start(_reap_early)

    async def run(self) -> None:
        await self._users.run()

    async def aim(self) -> list[Peer]:
        """The holders of a shard, as a write to it begins."""
        with trio.move_on_after(_AWAIT_WRITE_TIMEOUT):
            _, write = await self._users.next_write(lambda _, write: not write.everywhere)
            return holders_of(self._test.swarm, shard_for(write))
        return []

    async def aim_at_only_copy(self) -> list[Peer]:
        """A host, as it begins a write that it will acknowledge from its own disk alone."""
        with trio.move_on_after(_AWAIT_WRITE_TIMEOUT):
            hosts = self._test.nodes.hosts
            host, _ = await self._users.next_write(lambda by, w: w.everywhere and by in hosts)
            return [host]
        return []

    async def final(self) -> None:
        nodes, operations = self._test.nodes, self._history.record.operations
        spans = [span for _, span in self._test.nemesis.struck]
        overlapping = sum(any(map(each.overlaps, spans)) for each in operations)
        self._during_faults = round(overlapping / max(1, len(operations)), 4)
        self._succeeded = self._audit.count_succeeded()
        wiped = [host for host in nodes.hosts if self._test.swarm.site(host) in self._wiped]
        await for_each(wiped, self._write_again)
        await self._audit.await_convergence(nodes.clients)
        async with open_nursery() as nursery:
            nursery.start_soon(self._users.look_back)
            for name, everywhere in BUCKETS.items():
                # Any reader of a sharded bucket asks the same holders.
                for peer in nodes.peers if everywhere else nodes.hosts[:2]:
                    nursery.start_soon(self._read_all, peer, name)

    def check(self) -> tuple[int, Row]:
        figures = {"during_faults": self._during_faults} | self._audit.judge()
        self._test.checker.note_all(self._disks.faults)
        return self._succeeded, figures

    async def _write_again(self, wiped: Peer) -> None:
        """It has forgotten what it wrote, and must not take up where its empty disk leaves off."""
        bucket = wiped.bucket("everywhere", everywhere=True)
        with self._test.checker.insist("a wiped host's last put"):
            await self._history.recording(bucket, everywhere=True).put(wiped.id.short)

    async def _read_all(self, peer: Peer, name: str) -> None:
        bucket = peer.bucket(name, everywhere=BUCKETS[name])
        with self._test.checker.insist(f"the last list of {name}"):
            await self._history.recording(bucket, everywhere=BUCKETS[name]).list()


async def _reap_early(task_status: trio.TaskStatus[None]) -> None:
    usual, replica_set.TOMBSTONE_RETENTION = replica_set.TOMBSTONE_RETENTION, _TOMBSTONE_RETENTION
    try:
        task_status.started()
        await trio.sleep_forever()
    finally:
        replica_set.TOMBSTONE_RETENTION = usual
