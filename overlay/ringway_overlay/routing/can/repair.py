"""Filling holes, finding missing neighbours, and getting back to one zone a host.

Each round acts on the table as it is, however it came to be so; news of a death only saves time. A
mistake, such as taking over from a host that was just out of sight, is an overlap like any other.
"""

import contextlib
from collections.abc import Callable

import trio

from ringway_overlay.errors import Error
from ringway_overlay.link import Contact
from ringway_overlay.routing.can.search import search
from ringway_overlay.routing.can.table import Table
from ringway_overlay.routing.can.updates import Updates
from ringway_overlay.routing.can.zones import Zone, sibling, without, zones_of
from ringway_overlay.routing.geometry import Overlay
from ringway_overlay.routing.messages import OBITUARY
from ringway_overlay.routing.pace import Pace
from ringway_overlay.world import open_nursery

_HEAD_START = 0.5  # seconds in which an heir that knows already would have greeted us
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
        self._unclaimed: tuple[Contact, Zone] | None = None  # the latest only: no storms

    def inherit(self, dead: Contact) -> None:
        """Take over at once what a dead host held, where that is the whole of a ward."""
        table = self._table
        estate, will = self._updates.forget(dead.id)
        for host in will:
            if not self._overlay.is_dead(host.id):
                table.remember(host)
        for zone in estate:
            self._take_over(zone, will, dead)
            self._unclaimed = dead, zone

    async def run(self) -> None:
        while True:
            await self.pace.wait()
            async with open_nursery() as nursery:
                for ward in self._table.unmanned_wards():
                    nursery.start_soon(self._examine, ward)
                for gap in self._lasting_gaps():
                    nursery.start_soon(self._fill, gap)
                if self._unclaimed and not self._table.is_occupied(self._unclaimed[1]):
                    nursery.start_soon(self._alert_heir, *self._unclaimed)
                self._unclaimed = None
            with contextlib.suppress(Error):
                await self._reassign()
            if self._gaps:
                self.pace.quicken()

    async def _examine(self, ward: Zone) -> None:
        findings = await search(self._table, self._overlay, ward, self._table.torus.post(ward))
        if findings.vacant:
            self._take_over(ward, findings.hosts)
        self._updates.hear_of(findings.hosts, we_moved=True)

    def _take_over(self, zone: Zone, around: list[Contact], dead: Contact | None = None) -> None:
        table = self._table
        if zone in table.unmanned_wards() and not table.is_occupied(zone):
            self._updates.take_over(zone, dead)
            self._updates.hear_of(around, we_moved=True)
            self._on_takeover()

    async def _alert_heir(self, dead: Contact, zone: Zone) -> None:
        """A lookup may find a host dead long before the heir would."""
        table = self._table
        await trio.sleep(_HEAD_START)
        if table.is_occupied(zone):
            return
        post = table.torus.post(sibling(zone))
        near = table.overlapping((post,)) or (await search(table, self._overlay, post, post)).hosts
        for host in near:
            if post.startswith(zones_of(host)):
                self._overlay.tell(host, OBITUARY, dead)

    def _lasting_gaps(self) -> list[Zone]:
        now = trio.current_time()
        self._gaps = {gap: self._gaps.get(gap, now + _GRACE) for gap in self._table.gaps()}
        oldest = sorted(self._gaps, key=self._gaps.__getitem__)[:_SEARCHES]
        return [gap for gap in oldest if self._gaps[gap] <= now]

    async def _fill(self, gap: Zone) -> None:
        findings = await search(self._table, self._overlay, gap, gap)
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
