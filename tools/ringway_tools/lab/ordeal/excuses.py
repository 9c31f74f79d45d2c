"""What the checkers are told of a fault: no more than the promises leave open, and no longer."""

import contextlib
import math
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack

import trio

from ringway import Peer
from ringway.store.hosting.handover import GRACE
from ringway.testing import Swarm

_MERGING = 10.0  # after routing has converged, for the views of each shard to become one


class Excuses:
    def __init__(self, swarm: Swarm, nursery: trio.Nursery) -> None:
        """Each lasts beyond its block, in the nursery, until the hosts have regrouped."""
        # While quorums need not intersect, and while some peers may be out of touch with the rest.
        self.on_disturbance: list[Callable[[], AbstractContextManager[None]]] = []
        self.on_outage: list[Callable[[list[Peer]], AbstractContextManager[None]]] = []
        self._swarm = swarm
        self._nursery = nursery
        self.absent = 0  # hosts that are down or paused, or have only just come back

    @property
    def are_over(self) -> bool:
        return not self._nursery.child_tasks

    @contextlib.contextmanager
    def split(self, cut_off: list[Peer]) -> Iterator[None]:
        with self.outage(cut_off), self._with_aftermath() as (_, aftermath):
            self._disturb(aftermath)
            yield

    @contextlib.contextmanager
    def outage(self, cut_off: list[Peer]) -> Iterator[None]:
        with self._with_aftermath() as (_, aftermath):
            for callback in self.on_outage:
                aftermath.enter_context(callback(cut_off))
            yield

    @contextlib.contextmanager
    def absence(self, peers: list[Peer]) -> Iterator[None]:
        """With two holders away, the third waits for them a while, and then goes on without."""

        async def disturb_later() -> None:
            with patience:
                await trio.sleep(GRACE)
                self._disturb(aftermath)

        def count(hosts: int) -> None:
            self.absent += hosts

        hosts, patience = sum(bool(peer.addresses) for peer in peers), trio.CancelScope()
        with self._with_aftermath() as (unsettled, aftermath):
            if hosts and self.absent:  # it may have been waiting already
                self._disturb(aftermath)
            elif hosts > 1:
                self._nursery.start_soon(disturb_later)
                unsettled.callback(patience.cancel)
            count(hosts)
            aftermath.callback(count, -hosts)
            yield

    def _disturb(self, stack: ExitStack) -> None:
        for callback in self.on_disturbance:
            stack.enter_context(callback())

    @contextlib.contextmanager
    def _with_aftermath(self) -> Iterator[tuple[ExitStack, ExitStack]]:
        """One stack lasts until routing has converged, and the other until views have merged."""

        async def close_later() -> None:
            with aftermath:
                with unsettled:
                    await self._swarm.settle(timeout=math.inf)
                await trio.sleep(_MERGING)

        unsettled, aftermath = ExitStack(), ExitStack()
        yield unsettled, aftermath
        self._nursery.start_soon(close_later)
