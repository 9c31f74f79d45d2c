"""Finding out who should hold a shard, and who does."""

import contextlib
from collections.abc import Iterable

import trio

from ringway.placement import View, has_majority_of_latest
from ringway.store.hosting.catalog import Catalog
from ringway.store.hosting.protocol import PREPARE, Prepare, Standing
from ringway.store.hosting.site import Site
from ringway.store.shard import ShardId
from ringway_overlay.errors import Unavailable
from ringway_overlay.identity import Id
from ringway_overlay.link import Contact
from ringway_overlay.world import open_nursery

_PATIENCE = 5.0


class Survey:
    def __init__(self, site: Site, catalog: Catalog, shard: ShardId) -> None:
        self.ranking: list[Contact] = []  # those who should
        self.standings: dict[Id, Standing] = {}
        self.contacts: dict[Id, Contact] = {}  # of all that were asked
        self._site = site
        self._catalog = catalog
        self._shard = shard
        self._copies = catalog.copies(shard.bucket)

    @property
    def size(self) -> int:
        return min(self._copies, max(self._site.census.size, len(self.ranking)))

    @property
    def written(self) -> bool:
        return any(each.marked for each in self.standings.values())

    @property
    def lost(self) -> bool:
        return self.written and not any(each.complete for each in self.standings.values())

    @property
    def views(self) -> dict[Id, View]:
        """Those to go on from: blind ones only if there are no others."""
        standings = self.standings.items()
        views = {id: each.view for id, each in standings if each.view and not each.superseded}
        return {id: view for id, view in views.items() if not view.blind} or views

    @property
    def outdated(self) -> bool:
        """Whether a copy that is known to be old is all that is left of what was written."""
        return self.lost and any(each.superseded for each in self.standings.values())

    @property
    def has_majority(self) -> bool:
        return bool(views := self.views) and has_majority_of_latest(views)

    @property
    def strays(self) -> list[Contact]:
        """Those who do, and should not."""
        ranked = {host.id for host in self.ranking}
        holding = (id for id, each in self.standings.items() if each.vector is not None)
        return [self.contacts[id] for id in holding if id not in ranked]

    @property
    def agreed(self) -> View | None:
        """The view that the right hosts are all in, if there is one."""
        standings = [self.standings[host.id] for host in self.ranking]
        view = standings[0].view if standings else None
        fits = view and {*view.members} == {h.id for h in self.ranking} and view.size == self.size
        return view if fits and all(s.settled and s.view == view for s in standings) else None

    async def conduct(self, hints: Iterable[Contact] = ()) -> None:
        """A host that is silent or leaving is passed over, and the next stands in."""
        site, passed_over = self._site, set(self._catalog.retired)
        while True:
            self.ranking = await rank(site, self._shard, self._copies, passed_over)
            await self._ask([*self.ranking, site.me, *hints])
            unfit = {host.id for host in self.ranking if not self._is_willing(host.id)}
            if not unfit:
                break
            passed_over |= unfit
        if not any(each.settled and each.complete for each in self.standings.values()):
            # Nobody here has followed the shard all along, so it may have moved on without them.
            await self._ask(await site.router.holders(self._shard.position, 2 * self._copies + 3))
        site.census.count(host.id for host in self.ranking)
        site.census.count(id for view in self.views.values() for id in view.members)

    def _is_willing(self, host: Id) -> bool:
        return host in self.standings and not self.standings[host].leaving

    async def _ask(self, hosts: Iterable[Contact]) -> None:
        """And the members of every view that they name."""
        async with open_nursery() as nursery:
            self._visit(hosts, nursery)

    # Not closures: these two would be a cycle, which kept every survey until a full collection.

    def _visit(self, hosts: Iterable[Contact], nursery: trio.Nursery) -> None:
        for host in hosts:
            if host.id not in self.contacts:
                self.contacts[host.id] = host
                nursery.start_soon(self._ask_one, host, nursery)

    async def _ask_one(self, host: Contact, nursery: trio.Nursery) -> None:
        site = self._site
        with contextlib.suppress(Unavailable), trio.move_on_after(_PATIENCE):
            standing = await site.call(host, PREPARE, Prepare(self._shard))
            self.standings[host.id] = standing
            if view := standing.view:
                self._visit((h for h in view.holders if not site.router.is_dead(h.id)), nursery)


async def rank(site: Site, shard: ShardId, copies: int, without: set[Id]) -> list[Contact]:
    count = copies
    while True:
        found = await site.router.holders(shard.position, count)
        willing = [host for host in found if host.id not in without]
        if len(willing) >= copies or len(found) < count:
            return willing[:copies]
        count += copies - len(willing)
