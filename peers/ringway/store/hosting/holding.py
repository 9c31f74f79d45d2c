"""A holder's part in its shards' views: following a leader, and asking for one."""

import functools
from collections.abc import Awaitable

from ringway.placement import Elsewhere, View
from ringway.store.desk import Redirect
from ringway.store.hosting.catalog import Catalog
from ringway.store.hosting.flights import Flights
from ringway.store.hosting.handover import Handover
from ringway.store.hosting.protocol import (
    INSTALL,
    MUSTER,
    PREPARE,
    Aim,
    Install,
    Muster,
    Mustered,
    Prepare,
    Standing,
)
from ringway.store.hosting.site import Site
from ringway.store.hosting.survey import rank
from ringway.store.shard import ShardId, Vector
from ringway_overlay.errors import Unavailable
from ringway_overlay.link import Remote, Unreachable
from ringway_overlay.world import DiskFailure


class Holding:
    def __init__(self, site: Site, catalog: Catalog) -> None:
        self._site = site
        self._catalog = catalog
        self._handover = Handover(site, catalog)
        self._flights: Flights[Muster, View | None] = Flights(site.start)
        site.calls.serve(MUSTER, self._on_muster)
        site.calls.serve(PREPARE, self._on_prepare)
        site.calls.serve(INSTALL, self._on_install)

    async def muster(self, shard: ShardId, aim: Aim = Aim.MEND) -> View | None:
        """Have a shard's view brought in line with the hosts that there are, and return it."""
        request = Muster(shard, aim)
        return await self._flights.join(request, functools.partial(self._ask_leader, request))

    async def _ask_leader(self, request: Muster) -> View | None:
        """The first in rank leads, so that there is seldom more than one."""
        site, shard = self._site, request.shard
        without = self._catalog.retired | ({site.me.id} if site.leaving else set())
        leaders = await rank(site, shard, self._catalog.copies(shard.bucket), without)
        failure: Unavailable = Unavailable(f"no host can be reached to hold {shard}")
        while leaders:
            try:
                answer = await site.call(leader := leaders.pop(0), MUSTER, request)
            except Unavailable as error:  # it has died, or its disk has
                failure = failure if isinstance(error, Unreachable) else error
                continue
            if isinstance(answer, Mustered):
                return answer.view
            if not answer.holders:
                raise Redirect(answer)
            without.add(leader.id)
            leaders = [host for host in answer.holders if host.id not in without]
        raise failure

    async def _on_muster(self, caller: Remote, request: Muster) -> Mustered | Elsewhere:
        await self._catalog.refresh()
        try:
            return Mustered(await self._handover.lead(request.shard, request.aim, caller.contact))
        except Redirect as redirect:
            return redirect.answer
        except DiskFailure:
            raise
        except Unavailable as error:
            return Elsewhere(str(error))

    def _on_prepare(self, leader: Remote, request: Prepare) -> Standing | Awaitable[Standing]:
        async def once_copied(goal: Vector) -> Standing:
            replica = await self._site.shelf.open(request.shard)
            await self._site.copier.catch_up(replica, leader.contact, goal)
            return self._seal(request)

        return self._seal(request) if request.hold is None else once_copied(request.hold)

    def _seal(self, request: Prepare) -> Standing:
        replica = self._site.shelf.get(request.shard)
        marked, leaving = self._catalog.is_written(request.shard), self._site.leaving
        if self._site.shelf.storage.database.damage:  # it has no copy, and can take none
            return Standing(None, None, settled=False, marked=marked, leaving=True)
        if not replica or replica.dropped:
            return Standing(None, None, settled=False, marked=marked, leaving=leaving)
        if request.seal is not None:
            replica.settled, replica.next_view = False, request.seal
        marked |= bool(replica.vector)
        superseded = replica.view is not None and self._site.me.id not in replica.view.members
        return Standing(replica.vector, replica.view, replica.settled, marked, leaving, superseded)

    async def _on_install(self, leader: Remote, request: Install) -> bool:
        site, view = self._site, request.view
        if not (replica := site.shelf.get(request.shard)) or replica.next_view != view.id:
            return False
        if site.me.id not in view.members:
            if site.leaving:  # it may well come back, and must know then who has gone on
                await replica.save_view(view)
            else:
                await site.shelf.drop(replica, request.vector)
            return True
        copied = await site.copier.catch_up(replica, leader.contact, request.vector)
        if copied and replica.next_view == view.id:
            await replica.save_view(view)
            if replica.next_view == view.id:
                replica.settled = True
        return replica.is_settled_in(view.id)
