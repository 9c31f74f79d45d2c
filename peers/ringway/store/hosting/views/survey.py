"""Finding out which hosts should hold a shard, and what each host that may hold it has."""

import contextlib
from collections.abc import Collection, Iterable

import trio

from ringway.store.hosting.catalog import Catalog
from ringway.store.hosting.context import StoreContext
from ringway.store.hosting.protocol import STATUS, ReplicaStatus
from ringway.store.hosting.views import plan
from ringway.store.shard import ShardId, ShardView
from ringway_overlay.errors import Unavailable
from ringway_overlay.identity import Id
from ringway_overlay.link import Contact
from ringway_overlay.tasks import open_nursery

_STATUS_TIMEOUT = 5.0  # for a host's answer


async def rank(
    context: StoreContext, shard: ShardId, copies: int, without: Collection[Id]
) -> list[Contact]:
    """The first `copies` live hosts for a shard, passing over those in `without`."""
    count = copies
    while True:
        found = await context.router.holders(shard.position, count)
        willing = [host for host in found if host.id not in without]
        if len(willing) >= copies or len(found) < count:
            return willing[:copies]
        count += copies - len(willing)


class HolderSurvey:
    """The statuses may be of different moments, so they guide a view change and prove nothing."""

    def __init__(self, context: StoreContext, catalog: Catalog, shard: ShardId) -> None:
        self.copies = catalog.copies(shard.bucket)
        self.ranking: list[Contact] = []  # the hosts that should hold the shard, best first
        self.passed_over = set(catalog.retired)
        self.statuses: dict[Id, ReplicaStatus] = {}
        self.contacts: dict[Id, Contact] = {}  # of every host that was asked
        self.first_view = catalog.first_view(shard)
        self._context = context
        self._shard = shard

    @property
    def latest(self) -> ShardView | None:
        return plan.latest_view(self.statuses, self.first_view)

    @property
    def has_majority(self) -> bool:
        return bool((view := self.latest) and not plan.awaited_view(view, self.statuses))

    @property
    def has_copy(self) -> bool:
        return any(status.membership.view for status in self.statuses.values())

    @property
    def is_well_placed(self) -> bool:
        """Whether the latest view is of full size, on the right hosts, and served by them all."""
        view, ranked = self.latest, {host.id for host in self.ranking}
        if not (view and {*view.members} == ranked and len(ranked) >= view.size):
            return False
        statuses = (self.statuses[host] for host in ranked)
        return all(each.settled and each.membership.has_installed(view) for each in statuses)

    async def conduct(self, hints: Iterable[Contact] = ()) -> None:
        """Rank and ask hosts. One that is silent or unwilling is passed over for the next."""
        context, first = self._context, self.first_view
        # A shard with no recorded view is likely to need the wider lookup, which also ranks hosts.
        farther = [] if first else await self._look_farther()
        while True:
            self.ranking = [h for h in farther if h.id not in self.passed_over][: self.copies]
            if len(self.ranking) < self.copies:
                self.ranking = await rank(context, self._shard, self.copies, self.passed_over)
            await self.ask([*self.ranking, context.me, *hints])
            if not (unfit := {host.id for host in self.ranking if not self._is_willing(host.id)}):
                break
            self.passed_over |= unfit
            farther = []
        if not self.has_majority:  # the shard may have moved on, or not have followed new hosts
            farther = farther or await self._look_farther()
            await self.ask([*farther, *(self._alive(first) if first == self.latest else ())])
        context.known_hosts.count(host.id for host in self.ranking)
        context.known_hosts.count(view.members if (view := self.latest) else ())

    async def _look_farther(self) -> list[Contact]:
        return await self._context.router.holders(self._shard.position, 2 * self.copies + 3)

    def _is_willing(self, host: Id) -> bool:
        return host in self.statuses and self.statuses[host].is_willing

    def _alive(self, view: ShardView | None) -> list[Contact]:
        return [h for h in view.holders if not self._context.router.is_dead(h.id)] if view else []

    async def ask(self, hosts: Iterable[Contact]) -> None:
        """Ask these hosts, and the holders in every view that they name."""
        async with open_nursery() as nursery:
            self._visit(hosts, nursery)

    # As closures these two would form a cycle, and keep each survey until a full collection.

    def _visit(self, hosts: Iterable[Contact], nursery: trio.Nursery) -> None:
        for host in hosts:
            asked = self.contacts.get(host.id)
            if not asked or (
                host.id not in self.statuses and host in self.ranking and asked != host
            ):
                self.contacts[host.id] = host
                nursery.start_soon(self._ask_one, host, nursery)

    async def _ask_one(self, host: Contact, nursery: trio.Nursery) -> None:
        with contextlib.suppress(Unavailable), trio.move_on_after(_STATUS_TIMEOUT):
            status = self.statuses[host.id] = await self._context.call(host, STATUS, self._shard)
            view, proposal = status.membership.view, status.membership.accepted
            self._visit(
                self._alive(view) + self._alive(proposal.view if proposal else None), nursery
            )
