"""Filling holes, finding missing neighbours, and getting back to one zone a host.

Each round looks at the table afresh and remembers nothing of how it came to be so. A mistake, such
as taking over a zone whose holder was only out of sight, is one more overlap for `Updates` to end.
"""

import contextlib
from collections.abc import Callable

import trio

from ringway_overlay.errors import Error
from ringway_overlay.identity import Id
from ringway_overlay.link import Contact
from ringway_overlay.routing.can.search import search
from ringway_overlay.routing.can.table import Table
from ringway_overlay.routing.can.updates import Updates
from ringway_overlay.routing.can.zones import Zone, without
from ringway_overlay.routing.geometry import Overlay
from ringway_overlay.routing.pace import Pace
from ringway_overlay.world import open_nursery

_SEARCHES = 3  # for missing neighbours, in one round
_GRACE = 2.0  # seconds in which a gap's new holder should greet us, and spare us the search


class Repair:
    def __init__(
        self, table: Table, overlay: Overlay, updates: Updates, on_takeover: Callable[[], None]
    ) -> None:
        self.pace = Pace(overlay.random, gap=0.25, first=1.0, slowest=60.0)
        self._table = table
        self._overlay = overlay
        self._updates = updates
        self._on_takeover = on_takeover
        self._gaps: dict[Zone, float] = {}  # with when to search for each

    def inherit(self, dead: Contact) -> None:
        """Take over at once what a dead host held, where that is the whole of a ward."""
        table = self._table
        estate, will = self._updates.forget(dead.id)
        for host in will:
            if not self._overlay.is_dead(host.id):
                table.remember(host)
        for zone in estate:
            self._take_over(zone, will)

    async def run(self) -> None:
        while True:
            await self.pace.wait()
            async with open_nursery() as nursery:
                for ward in self._table.unmanned_wards():
                    nursery.start_soon(self._examine, ward)
                for gap in self._lasting_gaps():
                    nursery.start_soon(self._fill, gap)
            with contextlib.suppress(Error):
                await self._reassign()
            if self._gaps:
                self.pace.quicken()

    async def _examine(self, ward: Zone) -> None:
        post = Id(int(self._table.torus.post(ward), 2))
        findings = await search(self._table, self._overlay, ward, post)
        if findings.vacant:
            self._take_over(ward, findings.hosts)
        self._updates.hear_of(findings.hosts, we_moved=True)

    def _take_over(self, zone: Zone, around: list[Contact]) -> None:
        table = self._table
        if zone in table.unmanned_wards() and not table.overlapping((zone,)):
            self._updates.hold((*table.zones, zone))
            self._updates.hear_of(around, we_moved=True)
            self._on_takeover()

    def _lasting_gaps(self) -> list[Zone]:
        now = trio.current_time()
        self._gaps = {gap: self._gaps.get(gap, now + _GRACE) for gap in self._table.gaps()}
        oldest = sorted(self._gaps, key=self._gaps.__getitem__)[:_SEARCHES]
        return [gap for gap in oldest if self._gaps[gap] <= now]

    async def _fill(self, gap: Zone) -> None:
        findings = await search(self._table, self._overlay, gap, Id(int(gap, 2)))
        self._gaps[gap] = trio.current_time() + _GRACE
        self._updates.hear_of(findings.hosts, we_moved=True)

    async def _reassign(self) -> None:
        """Hand the smallest of several zones to its heir.

        The heir either merges it, or has a still smaller one to hand on in turn. That is the
        paper's depth-first search for two sibling leaves, with each step made as it is found.
        """
        zones = self._table.zones
        if len(zones) > 1:
            smallest = max(zones, key=len)
            if heir := self._table.heir(smallest):
                await self._updates.give((smallest,), heir, without(zones, smallest))
