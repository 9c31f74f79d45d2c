"""Noticing that there are two overlays where there should be one.

Overlays do not merge by themselves after a partition: each side has forgotten the other. So a
host remembers the addresses that it lost, and tries one now and then, for ever. Whoever answers
is asked who owns our own position. Any answer but "you" reveals another overlay.

Most lost hosts have died for good, and the longer ago the surer. So the n-th most recent loss gets
tries in proportion to 1/n, and a history of crashes does not keep a new partition waiting.
"""

import contextlib
from collections.abc import Iterable
from typing import Any

import trio

from ringway_overlay.errors import Error
from ringway_overlay.identity import Id
from ringway_overlay.link import Contact, Endpoint, Remote
from ringway_overlay.routing.geometry import Geometry
from ringway_overlay.routing.messages import APART
from ringway_overlay.routing.pace import Pace
from ringway_overlay.routing.reachability import Reachability
from ringway_overlay.routing.reunions import Reunions

_CAPACITY = 64
_TRIES = 2.5  # acknowledgement timeouts for which an address is given to answer


class Merger:
    def __init__(
        self,
        endpoint: Endpoint,
        geometry: Geometry[Any],
        reachability: Reachability,
        reunions: Reunions,
    ) -> None:
        self._geometry = geometry
        self._reunions = reunions
        self._reachability = reachability
        self._endpoint = endpoint
        self._lost: dict[str, int] = {}  # the most recent last, each with the turn of its last try
        self._turn = 0
        self._pace = Pace(endpoint.world.random, gap=1.0, first=2.0, slowest=20.0)
        reunions.on_news.append(self._pace.hurry)

    @property
    def addresses(self) -> list[str]:
        """The most recently lost first."""
        return list(reversed(self._lost))

    def remember(self, addresses: Iterable[str]) -> None:
        for address in addresses:
            self._lost.pop(address, None)
            if len(self._lost) >= _CAPACITY:
                # At random among the older, so that some of a long partition's addresses last.
                older = self.addresses[_CAPACITY // 2 :]
                del self._lost[self._endpoint.world.random.choice(older)]
            self._lost[address] = self._turn

    async def run(self) -> None:
        while True:
            await self._pace.wait()
            if not self._geometry.neighbours():
                self._pace.quicken()
            if self._lost:
                address = self._next()
                with contextlib.suppress(Error):
                    await self._try(address)

    async def on_apart(self, caller: Remote, position: Id) -> bool:
        """Whether we are one of several hosts that have no place for the caller."""
        if not self._has_others_than(caller.id):
            return False
        return (await self._geometry.overlay.owner(position)).id != caller.id

    def _next(self) -> str:
        self._turn += 1
        ranked = enumerate(self.addresses, start=1)
        _, address = max(ranked, key=lambda each: (self._turn - self._lost[each[1]]) / each[0])
        self._lost[address] = self._turn
        return address

    async def _try(self, address: str) -> None:
        with trio.move_on_after(max(0.5, _TRIES * self._endpoint.patience(None))) as silence:
            host = await self._endpoint.discover(address)
        if silence.cancelled_caught or not await self._reachability.may_merge_with(host):
            return
        if await self._is_of_another_overlay(host):
            await self._reunions.announce(host)  # while each table still has only its own side
        geometry = self._geometry
        owner = await geometry.overlay.owner(geometry.position(geometry.me), via=host)
        if owner.id != geometry.me.id:
            await geometry.merge(owner)
            self._pace.hurry()
        self._lost.pop(address, None)

    async def _is_of_another_overlay(self, host: Contact) -> bool:
        position = self._geometry.position(self._geometry.me)
        return self._has_others_than(host.id) and await self._endpoint.calls.call(
            host, APART, position
        )

    def _has_others_than(self, host: Id) -> bool:
        others = (each.id != host for each in self._geometry.neighbours())
        return self._reunions.has_company and any(others)
