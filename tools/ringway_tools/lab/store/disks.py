"""Which disks hold each acknowledged write: the one thing that the checker is told from inside.

A write to one copy is destroyed only when every disk that held it as it was acknowledged is lost,
and so is every disk that had it by then. A majority's write is never reported destroyed.
"""

import functools
from dataclasses import dataclass

from ringway import Peer
from ringway.placement import majority
from ringway.store.shard import Dot, ShardId, Vector, joined
from ringway.store.shard.vectors import beyond
from ringway.testing import History, Swarm
from ringway.testing.history import RecordedWrite
from ringway_overlay.world.disk import MemoryDisk
from ringway_overlay.world.simulated import Machine
from ringway_tools.lab.nemesis.nodes import Nodes
from ringway_tools.lab.store.replicas import COPIES, StoredCopy, copy_on, shard_for


@dataclass
class _Trace:
    dots: list[Dot]  # its own, or those that we cannot tell from it
    holders: list[Machine]


class DiskTracker:
    """Follows each write to its disks, and reports short quorums and reused dots."""

    def __init__(
        self, history: History, swarm: Swarm, nodes: Nodes, *, tells_checker: bool = True
    ) -> None:
        """Unless it `tells_checker` of destroyed writes, the checker counts them as lost."""
        self._tells_checker = tells_checker
        self.faults: list[tuple[str, str]] = []
        self._history = history
        self._swarm, self._doomed = swarm, nodes.doomed
        self._disks: dict[Machine, MemoryDisk] = {m: m.disk for m in map(swarm.site, nodes.peers)}
        self._quorum = majority(min(COPIES, len(nodes.hosts)))
        self._earlier: dict[RecordedWrite, Vector] = {}  # all that any disk had seen when it began
        self._traces: dict[RecordedWrite, _Trace] = {}
        self._owners: dict[tuple[ShardId, Dot], RecordedWrite] = {}
        history.on_writing.append(self._on_writing)
        history.on_stored.append(self._on_stored)
        nodes.on_start.append(self._on_start)

    def has_only_copy(self, machine: Machine) -> bool:
        """Whether some acknowledged write is on no sound disk but this one."""
        return any(
            self._holders(write, trace.dots) == [machine] for write, trace in self._traces.items()
        )

    def _on_start(self, peer: Peer) -> None:
        """Only a start shows whether a damaged disk is lost."""
        machine = self._swarm.site(peer)
        if self._disks.get(machine, machine.disk) is not machine.disk:
            self._lose(machine)
        self._disks[machine] = machine.disk

    def _lose(self, machine: Machine) -> None:
        destroyed = []
        for write, trace in self._traces.items():
            if machine in trace.holders:
                trace.holders.remove(machine)
                trace.holders = trace.holders or self._holders(write, trace.dots)
                if not trace.holders:
                    destroyed.append(write)
        self._history.wiping(destroyed if self._tells_checker else ())

    def _on_writing(self, write: RecordedWrite) -> None:
        self._earlier[write] = functools.reduce(
            joined, (c.vector for c in self._copies(write)), Vector()
        )

    def _on_stored(self, write: RecordedWrite) -> None:
        earlier, copies = self._earlier.pop(write), self._copies(write)
        rows = {dot: row for copy in copies for dot, row in copy.rows.items()}
        new = {d: r for d, r in rows.items() if r.key == write.key and d[1] > earlier.get(d[0], 0)}
        reaped = [dot for copy in copies for dot in beyond(copy.reaped, earlier).items()]
        # If it has been replaced already, or reaped, then whatever came later stands for it.
        dots = [dot for dot, row in new.items() if row.value == write.value] or [*new, *reaped]
        for dot, row in rows.items():
            if write.value and row.value == write.value:
                self._claim(write, dot)
        holders = self._holders(write, dots)
        wiped = sum(write.began < wipe for wipe in self._history.record.wipes)  # on its way back
        if len(holders) + wiped + len(self._doomed) < (self._quorum if write.uses_majority else 1):
            self.faults.append(("short_quorum", str(write)))
        elif not holders and self._tells_checker:
            write.destroyed = write.ended
        elif not write.uses_majority:
            self._traces[write] = _Trace(dots, holders)

    def _claim(self, write: RecordedWrite, dot: Dot) -> None:
        """Whoever knows of one of two writes with the same dot takes the other for seen."""
        if (first := self._owners.setdefault((shard_for(write), dot), write)) is not write:
            self.faults.append(("reused_dot", f"{write} has the dot of the {first}"))

    @property
    def _machines(self) -> list[Machine]:
        """Those whose disks can be trusted, up or down."""
        return [machine for machine in self._disks if machine not in self._doomed]

    def _copies(self, write: RecordedWrite) -> list[StoredCopy]:
        return [copy_on(machine, shard_for(write)) for machine in self._machines]

    def _holders(self, write: RecordedWrite, dots: list[Dot]) -> list[Machine]:
        shard = shard_for(write)
        return [each for each in self._machines if any(map(copy_on(each, shard).has_seen, dots))]
