"""The store's part in an ordeal."""

import functools

import trio

from ringway import Peer
from ringway.store.shard import shelf
from ringway_overlay.world import open_nursery
from ringway_overlay.world.simulated import Machine
from ringway_tools.lab.ordeal.scene import Scene, at_once
from ringway_tools.lab.store.audit import Audit
from ringway_tools.lab.store.disks import Disks
from ringway_tools.lab.store.tables import holders_of, shard_for
from ringway_tools.lab.store.workload import BUCKETS, SHARDS, Workload
from ringway_tools.rows import Row

_RETENTION = 10.0  # shorter than a partition or a crash, so that replicas miss certificates
_CUE_WITHIN = 5.0


class Buckets:
    def __init__(self, scene: Scene, shards: int = SHARDS) -> None:
        swarm, cast = scene.swarm, scene.cast
        self._scene = scene
        self._audit = Audit(swarm, scene.referee)
        self._history = history = self._audit.history
        self._disks = Disks(history, [*map(swarm.site, cast.peers)], len(cast.hosts))
        self._workload = Workload(scene, history, shards)
        self._wiped: list[Machine] = []
        self._succeeded, self._during_faults = 0, 0.0
        scene.excuses.on_disturbance.append(history.disturbance)
        scene.faults.on_wipe += [self._disks.wipe, self._wiped.append]

    async def start(self) -> None:
        await self._scene.background.start(_reap_early)

    async def play(self) -> None:
        await self._workload.run()

    async def aim(self) -> list[Peer]:
        """The holders of a shard, as a write to it begins."""
        with trio.move_on_after(_CUE_WITHIN):
            _, write = await self._workload.next_write(lambda _, write: not write.everywhere)
            return holders_of(self._scene.swarm, shard_for(write))
        return []

    async def aim_at_only_copy(self) -> list[Peer]:
        """A host, as it begins a write that it will acknowledge from its own disk alone."""
        with trio.move_on_after(_CUE_WITHIN):
            hosts = self._scene.cast.hosts
            host, _ = await self._workload.next_write(lambda by, w: w.everywhere and by in hosts)
            return [host]
        return []

    async def finish(self) -> None:
        cast, operations = self._scene.cast, self._history.record.operations
        spans = [span for _, span in self._scene.faults.struck]
        overlapping = sum(any(map(each.overlaps, spans)) for each in operations)
        self._during_faults = round(overlapping / max(1, len(operations)), 4)
        self._succeeded = self._audit.count_succeeded()
        wiped = [host for host in cast.hosts if self._scene.swarm.site(host) in self._wiped]
        await at_once(functools.partial(self._write_again, host) for host in wiped)
        await self._audit.await_convergence(cast.clients)
        async with open_nursery() as nursery:
            nursery.start_soon(self._workload.look_back)
            for name, everywhere in BUCKETS.items():
                # Any reader of a sharded bucket asks the same holders.
                for peer in cast.peers if everywhere else cast.hosts[:2]:
                    nursery.start_soon(self._read_all, peer, name)

    def judge(self) -> tuple[int, Row]:
        figures = {"during_faults": self._during_faults} | self._audit.judge()
        self._scene.referee.note_all(self._disks.faults)
        return self._succeeded, figures

    async def _write_again(self, wiped: Peer) -> None:
        """It has forgotten what it wrote, and must not take up where its empty disk leaves off."""
        bucket = wiped.bucket("everywhere", everywhere=True)
        with self._scene.referee.insist("a wiped host's last put"):
            await self._history.recording(bucket, everywhere=True).put(wiped.id.short)

    async def _read_all(self, peer: Peer, name: str) -> None:
        bucket = peer.bucket(name, everywhere=BUCKETS[name])
        with self._scene.referee.insist(f"the last list of {name}"):
            await self._history.recording(bucket, everywhere=BUCKETS[name]).list()


async def _reap_early(task_status: trio.TaskStatus[None]) -> None:
    usual, shelf.RETENTION = shelf.RETENTION, _RETENTION
    try:
        task_status.started()
        await trio.sleep_forever()
    finally:
        shelf.RETENTION = usual
