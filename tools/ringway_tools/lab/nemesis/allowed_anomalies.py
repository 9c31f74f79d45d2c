"""Which anomalies a fault permits: no more than the guarantees leave open, and for no longer.

The checkers are told of two things. In a disturbance, a subscription's lease may lapse. In an
outage, some peers may be out of touch with the rest. Both outlast the fault that caused them, until
routing has converged and leases are renewed. Neither excuses anything in the store, streams,
mailboxes, retained events or locks.
"""

import contextlib
import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack

import trio

from ringway import Id, Peer
from ringway.directory.protocol import RENEWAL_INTERVAL
from ringway.inspection import Internals
from ringway.testing import Swarm
from ringway_tools.lab.nemesis.nodes import Nodes

_RECOVERY_TIME = 10.0  # after routing has converged, for leases and shards to find their holders
_BRIEF_ABSENCE = 8.0  # for which several hosts may be away together, and disturb nothing
_POLL_INTERVAL = 0.25


class AllowedAnomalies:
    """Turns the nemesis's faults into disturbances and outages, for the checkers that listen."""

    def __init__(self, swarm: Swarm, nodes: Nodes, nursery: trio.Nursery) -> None:
        """The nursery has a task for each fault whose anomalies are still allowed."""
        self.on_disturbance: list[Callable[[], AbstractContextManager[None]]] = []
        self.on_outage: list[Callable[[list[Peer]], AbstractContextManager[None]]] = []
        self._swarm = swarm
        self._nodes = nodes
        self._nursery = nursery
        self.absent = 0  # hosts that are down or paused, or have only just come back

    @property
    def are_over(self) -> bool:
        return not self._nursery.child_tasks

    @contextlib.contextmanager
    def split(self, cut_off: list[Peer]) -> Iterator[None]:
        with self.outage(cut_off), self._until_recovered() as (_, recovery):
            self._disturb(recovery)
            yield
            for peer in self._nodes.everyone:
                if not peer.addresses:  # until the overlays have merged, it may attach to either
                    self._cut_off([peer], recovery)

    @contextlib.contextmanager
    def outage(self, cut_off: list[Peer]) -> Iterator[None]:
        with self._until_recovered() as (_, recovery):
            self._cut_off(cut_off, recovery)
            yield

    @contextlib.contextmanager
    def disturbance(self) -> Iterator[None]:
        """Hosts that are paused together cannot be told from the other side of a partition."""
        with self._until_recovered() as (_, recovery):
            self._disturb(recovery)
            yield

    @contextlib.contextmanager
    def absence(self, peers: list[Peer]) -> Iterator[None]:
        """One host's absence disturbs nothing. Several may have held all copies of a lease."""

        async def watch() -> None:
            with watching:
                await self._watch(recovery, _BRIEF_ABSENCE if hosts > 1 else math.inf)

        def count(hosts: int) -> None:
            self.absent += hosts

        hosts, watching = sum(bool(peer.addresses) for peer in peers), trio.CancelScope()
        with self._until_recovered() as (unsettled, recovery):
            if hosts and self.absent:
                self._disturb(recovery)
            if hosts:
                self._nursery.start_soon(watch)
            unsettled.callback(watching.cancel)
            count(hosts)
            recovery.callback(count, -hosts)
            yield

    async def _watch(self, recovery: ExitStack, grace: float) -> None:
        """Hosts that restart may each find only some of the others, which is a partition too."""
        due, whole_at = trio.current_time() + grace, trio.current_time()
        is_disturbed = False
        while trio.current_time() < whole_at + RENEWAL_INTERVAL:
            await trio.sleep(_POLL_INTERVAL)
            sides = _overlays(self._swarm)
            if all(len(overlays) == 1 for overlays in sides):
                whole_at = trio.current_time()
            has_rivals = any(sum(len(each) > 1 for each in overlays) > 1 for overlays in sides)
            if not is_disturbed and (has_rivals or trio.current_time() >= due):
                is_disturbed = True
                self._disturb(recovery)
        self._disturb(recovery)
        for peer in self._nodes.everyone:  # a client may be on any side
            self._cut_off([peer], recovery)

    def _cut_off(self, peers: list[Peer], stack: ExitStack) -> None:
        for callback in self.on_outage:
            stack.enter_context(callback(peers))

    def _disturb(self, stack: ExitStack) -> None:
        for callback in self.on_disturbance:
            stack.enter_context(callback())

    @contextlib.contextmanager
    def _until_recovered(self) -> Iterator[tuple[ExitStack, ExitStack]]:
        """One stack lasts until routing has converged, and the other for a while longer."""

        async def close_later() -> None:
            with recovery:
                with unsettled:
                    await self._swarm.settle(timeout=math.inf)
                await trio.sleep(_RECOVERY_TIME)

        unsettled, recovery = ExitStack(), ExitStack()
        yield unsettled, recovery
        self._nursery.start_soon(close_later)


def _overlays(swarm: Swarm) -> list[list[set[Id]]]:
    """For each side of the network, its groups of hosts that have each other in their tables."""
    sides = defaultdict[object, dict[Id, Peer]](dict)
    for host in swarm.peers:
        if not (machine := swarm.site(host)).paused:
            sides[machine.side, frozenset(machine.unheard_by)][host.id] = host
    return [overlays_among(hosts) for hosts in sides.values()]


def overlays_among(hosts: dict[Id, Peer]) -> list[set[Id]]:
    groups: list[set[Id]] = []
    for id, host in hosts.items():
        contacts = Internals(host).router.geometry.contacts()
        known = {id, *(each.id for each in contacts)} & hosts.keys()
        apart = [group for group in groups if group.isdisjoint(known)]
        groups = [*apart, known.union(*(group for group in groups if group not in apart))]
    return groups
