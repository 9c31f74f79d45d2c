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
from ringway_overlay.link import Endpoint
from ringway_overlay.routing.geometry import Geometry
from ringway_overlay.routing.pace import Pace
from ringway_overlay.routing.reachability import Reachability

_CAPACITY = 64
_TRIES = 2.5  # acknowledgement timeouts for which an address is given to answer


class Merger:
    def __init__(self, endpoint: Endpoint, reachability: Reachability) -> None:
        self._reachability = reachability
        self._endpoint = endpoint
        self._lost: dict[str, int] = {}  # the most recent last, each with the turn of its last try
        self._turn = 0
        self._pace = Pace(endpoint.world.random, gap=1.0, first=2.0, slowest=20.0)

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

    def hurry(self) -> None:
        self._pace.hurry()

    async def run(self, geometry: Geometry[Any]) -> None:
        while True:
            await self._pace.wait()
            if not geometry.neighbours():
                self._pace.quicken()
            if self._lost:
                address = self._next()
                with contextlib.suppress(Error):
                    await self._try(address, geometry)

    def _next(self) -> str:
        self._turn += 1
        ranked = enumerate(self.addresses, start=1)
        _, address = max(ranked, key=lambda each: (self._turn - self._lost[each[1]]) / each[0])
        self._lost[address] = self._turn
        return address

    async def _try(self, address: str, geometry: Geometry[Any]) -> None:
        with trio.move_on_after(max(0.5, _TRIES * self._endpoint.patience(None))) as silence:
            host = await self._endpoint.discover(address)
        if silence.cancelled_caught or not await self._reachability.may_merge_with(host):
            return
        owner = await geometry.overlay.owner(geometry.position(geometry.me), via=host)
        if owner.id != geometry.me.id:
            await geometry.merge(owner)
            self._pace.hurry()
        self._lost.pop(address, None)
