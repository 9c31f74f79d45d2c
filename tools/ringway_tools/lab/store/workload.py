"""Users who put, get, delete and list at the same time, and wander from peer to peer.

A few keys are fought over. Others are written once, so that no later write can hide their loss.
"""

import functools
import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from random import Random

import trio

from ringway import Bucket, Entry, Peer
from ringway.testing.history import History, RecordedBucket, Write
from ringway_overlay.world import Signal
from ringway_tools.lab.ordeal.scene import Scene, at_once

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

_MOVING = 0.4  # the chance of it, before each operation
_WAITING_FOR_RESTART = 6.0
_STAYING_ON_KEY = 0.4
_HURRYING = 0.5  # on to the next operation, while the last is still spreading
_GIVING_UP = 0.03
_GIVING_UP_WITHIN = 0.3
_MEAN_PAUSE = 1.5


@dataclass
class _User:
    session: str | None
    peer: Peer
    is_resident: bool = False  # it keeps to one machine, and to the bucket that is local there
    token: str | None = None
    bucket: str = "sharded"
    key: str = "{a}1"
    entries: list[Entry] = field(default_factory=list)  # as it last read them, however long ago


class Workload:
    def __init__(self, scene: Scene, history: History, shards: int) -> None:
        sharded = tuple(itertools.chain(*_SHARDED_KEYS[:shards]))
        self._keys = {"sharded": sharded, "everywhere": _EVERYWHERE_KEYS}
        self._tags = _TAGS[:shards]
        self._scene = scene
        self._history = history
        self._random = scene.random
        self._once = itertools.count()
        names = [*_SESSIONS, *[None] * _WITHOUT_SESSION]
        self._users = [_User(name, scene.random.choice(scene.cast.peers)) for name in names]
        self._users.append(
            _User(None, scene.random.choice(scene.cast.hosts), True, bucket="everywhere")
        )
        self._calling: Peer | None = None
        self._writing: tuple[Peer, Write] | None = None
        self._began_writing = Signal()
        history.on_writing.append(self._on_writing)

    async def run(self) -> None:
        await at_once(functools.partial(self._play, user) for user in self._users)

    async def next_write(self, is_wanted: Callable[[Peer, Write], bool]) -> tuple[Peer, Write]:
        """Return as one begins."""
        await self._began_writing.wait()
        while not (self._writing and is_wanted(*self._writing)):
            await self._began_writing.wait()
        return self._writing

    async def look_back(self) -> None:
        """Have each session read everything. One that knows of a wiped write may be refused."""

        async def read_all(user: _User) -> None:
            session = self._random.choice(self._scene.cast.peers).session(user.token)
            for name, everywhere in BUCKETS.items():
                with around(f"the last list of {name} by {user.session}"):
                    await self._recording(user, session.bucket(name, everywhere=everywhere)).list()

        referee = self._scene.referee
        around = referee.attempt if self._history.record.wipes else referee.insist
        await at_once(functools.partial(read_all, user) for user in self._users if user.session)

    async def _play(self, user: _User) -> None:
        scene, random = self._scene, self._random
        while scene.agenda.take():
            await self._take_seat(user)
            if random.random() > _STAYING_ON_KEY:
                user.bucket = user.bucket if user.is_resident else _draw(random, _BUCKET_SHARES)
                user.key = random.choice(self._keys[user.bucket])
            with scene.referee.attempt("a call on a bucket"):
                await scene.swarm.run(user.peer, functools.partial(self._operate, user))
            if random.random() > _HURRYING:
                await scene.agenda.rest(_MEAN_PAUSE)

    async def _take_seat(self, user: _User) -> None:
        """One whose machine has crashed may wait a little for it, and bring its session back."""
        cast = self._scene.cast
        if user.is_resident or self._random.random() > _MOVING:
            with trio.move_on_after(_WAITING_FOR_RESTART):
                user.peer = await cast.living(user.peer)
                return
        user.peer = await cast.anyone(self._random)

    async def _operate(self, user: _User, peer: Peer) -> None:
        random, self._calling = self._random, peer
        session = peer.session(user.token) if user.session else None
        bucket = (session or peer).bucket(user.bucket, everywhere=BUCKETS[user.bucket])
        patience = (
            random.uniform(0, _GIVING_UP_WITHIN) if random.random() < _GIVING_UP else math.inf
        )
        try:
            with trio.move_on_after(patience):
                await self._call(user, self._recording(user, bucket))
        finally:
            user.token = session.token() if session else None

    def _on_writing(self, write: Write) -> None:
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
