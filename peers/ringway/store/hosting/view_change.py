"""View change: moving a shard to the right hosts after a join, a leave, a crash or a partition.

A leader surveys who should hold the shard and who does. It copies from every replica that it finds,
and the new holders copy from the leader, while the old view still serves. Then the leader seals all
the replicas, so that the old view acknowledges nothing more, copies what came since, and installs
the new view. The old holders drop their replicas only when every new holder has everything. If the
leader fails part-way, the replicas that it sealed ask for another view change.

A new view has every acknowledged write if it was copied from a majority of the view before. When no
such majority turns up in time, the change is unclean: it goes on from the copies in reach. With no
copy at all the view is `incomplete`, and takes writes but never calls a key absent.

Views that follow one another by clean changes form a lineage, within which a quorum sees every
write that was acknowledged before it was asked. The high bits of a view's id name its lineage.
"""

import contextlib
import functools
import logging
import weakref
from collections.abc import Awaitable, Iterable

import trio

from ringway.placement import Redirect, ShardView, has_majority_of_latest, majority
from ringway.store.handlers import Redirected, lost
from ringway.store.hosting.catalog import Catalog
from ringway.store.hosting.context import StoreContext, ask_each
from ringway.store.hosting.protocol import (
    CHANGE_VIEW,
    INSTALL,
    PREPARE,
    ChangeView,
    InstallView,
    PrepareView,
    Purpose,
    ReplicaStatus,
    ViewChanged,
)
from ringway.store.shard import Replica, ShardId, Vector, covers
from ringway_overlay.errors import Unavailable
from ringway_overlay.identity import Id
from ringway_overlay.link import Contact, Remote, Unreachable
from ringway_overlay.tasks import open_nursery
from ringway_overlay.tasks.single_flight import SingleFlight
from ringway_overlay.world import DiskFailure

# How long a leader waits for a majority of the old holders, before it goes on with those it has.
UNCLEAN_VIEW_CHANGE_AFTER = 8.0

# That wait starts again after so long with no attempt. This must exceed repair's longest delay.
_SHORTFALL_TTL = 60.0

_STATUS_TIMEOUT = 5.0  # for a host's answer to a survey

_OWN_BITS = 32  # of a view's id, below those of its lineage

_log = logging.getLogger("ringway")


def lineage_of(view: ShardView) -> int:
    return view.id >> _OWN_BITS


class HolderSurvey:
    """Finds out which hosts should hold a shard, and what each host that may hold it has."""

    def __init__(self, context: StoreContext, catalog: Catalog, shard: ShardId) -> None:
        self.ranking: list[Contact] = []  # the hosts that should hold the shard, best first
        self.statuses: dict[Id, ReplicaStatus] = {}
        self.contacts: dict[Id, Contact] = {}  # of every host that was asked
        self._context = context
        self._catalog = catalog
        self._shard = shard
        self._copies = catalog.copies(shard.bucket)

    @property
    def size(self) -> int:
        return min(self._copies, max(self._context.known_hosts.size, len(self.ranking)))

    @property
    def written(self) -> bool:
        return any(each.marked for each in self.statuses.values())

    @property
    def lost(self) -> bool:
        return self.written and not any(each.complete for each in self.statuses.values())

    @property
    def views(self) -> dict[Id, ShardView]:
        """The views to go on from, by host. Incomplete views count only if there are no others."""
        statuses = self.statuses.items()
        views = {id: each.view for id, each in statuses if each.view and not each.superseded}
        return {id: view for id, view in views.items() if not view.incomplete} or views

    @property
    def outdated(self) -> bool:
        """Whether a copy that is known to be old is all that is left of what was written."""
        return self.lost and any(each.superseded for each in self.statuses.values())

    @property
    def has_majority(self) -> bool:
        return bool(views := self.views) and has_majority_of_latest(views)

    @property
    def lineage(self) -> int | None:
        """The lineage that the next view continues, if the change is clean and has one past."""
        if self.lost or not self.has_majority:
            return None
        epoch = max(view.epoch for view in self.views.values())
        latest = {lineage_of(view) for view in self.views.values() if view.epoch == epoch}
        return latest.pop() if len(latest) == 1 else None

    @property
    def strays(self) -> list[Contact]:
        """The hosts that hold the shard, and should not."""
        ranked = {host.id for host in self.ranking}
        holders = (id for id, each in self.statuses.items() if each.vector is not None)
        return [self.contacts[id] for id in holders if id not in ranked]

    @property
    def agreed(self) -> ShardView | None:
        """The view that the right hosts are all in, if there is one."""
        statuses = [self.statuses[host.id] for host in self.ranking]
        view = statuses[0].view if statuses else None
        fits = view and {*view.members} == {h.id for h in self.ranking} and view.size == self.size
        return view if fits and all(s.settled and s.view == view for s in statuses) else None

    async def conduct(self, hints: Iterable[Contact] = ()) -> None:
        """Rank and ask hosts. One that is silent or leaving is passed over for the next in rank."""
        context, passed_over = self._context, set(self._catalog.retired)
        while True:
            self.ranking = await rank(context, self._shard, self._copies, passed_over)
            await self._ask([*self.ranking, context.me, *hints])
            unfit = {host.id for host in self.ranking if not self._is_willing(host.id)}
            if not unfit:
                break
            passed_over |= unfit
        if not any(each.settled and each.complete for each in self.statuses.values()):
            # No host so far has followed the shard all along, so the shard may have moved on.
            farther = await context.router.holders(self._shard.position, 2 * self._copies + 3)
            await self._ask(farther)
        context.known_hosts.count(host.id for host in self.ranking)
        context.known_hosts.count(id for view in self.views.values() for id in view.members)

    def _is_willing(self, host: Id) -> bool:
        return host in self.statuses and not self.statuses[host].leaving

    async def _ask(self, hosts: Iterable[Contact]) -> None:
        """Ask these hosts, and the members of every view that they name."""
        async with open_nursery() as nursery:
            self._visit(hosts, nursery)

    # As closures these two would form a cycle, and keep each survey until a full collection.

    def _visit(self, hosts: Iterable[Contact], nursery: trio.Nursery) -> None:
        for host in hosts:
            if host.id not in self.contacts:
                self.contacts[host.id] = host
                nursery.start_soon(self._ask_one, host, nursery)

    async def _ask_one(self, host: Contact, nursery: trio.Nursery) -> None:
        context = self._context
        with contextlib.suppress(Unavailable), trio.move_on_after(_STATUS_TIMEOUT):
            status = await context.call(host, PREPARE, PrepareView(self._shard))
            self.statuses[host.id] = status
            if view := status.view:
                self._visit((h for h in view.holders if not context.router.is_dead(h.id)), nursery)


async def rank(
    context: StoreContext, shard: ShardId, copies: int, without: set[Id]
) -> list[Contact]:
    """The first `copies` live hosts for a shard, passing over those in `without`."""
    count = copies
    while True:
        found = await context.router.holders(shard.position, count)
        willing = [host for host in found if host.id not in without]
        if len(willing) >= copies or len(found) < count:
            return willing[:copies]
        count += copies - len(willing)


class ViewChangeLeader:
    """Leads view changes, one at a time for each shard."""

    def __init__(self, context: StoreContext, catalog: Catalog) -> None:
        self._context = context
        self._catalog = catalog
        self._locks = weakref.WeakValueDictionary[ShardId, trio.Lock]()
        # When each shard and epoch was first, and last, found with too few of its old holders.
        self._shortfalls: dict[tuple[ShardId, int], tuple[float, float]] = {}

    async def lead(self, shard: ShardId, purpose: Purpose, caller: Contact) -> ShardView | None:
        """Return the view that now holds, or None for a shard that nobody has written."""
        async with self._locks.setdefault(shard, trio.Lock()):
            survey = HolderSurvey(self._context, self._catalog, shard)
            await survey.conduct([caller])
            if not (survey.written or survey.views or survey.strays or purpose is Purpose.WRITE):
                return None
            view = survey.agreed
            if view and not survey.strays and not (view.incomplete and purpose is Purpose.RECOVER):
                return view
            self._check_quorum(shard, survey)
            self._check_sources(shard, survey, purpose)
            incomplete = survey.lost and purpose is not Purpose.RECOVER
            return await self._form(shard, survey, incomplete=incomplete)

    def _check_quorum(self, shard: ShardId, survey: HolderSurvey) -> None:
        """Raise unless the new view would have a majority, and this host would be in it."""
        if len(survey.ranking) < majority(survey.size):
            raise Unavailable(
                f"{shard} needs {majority(survey.size)} hosts, and only {len(survey.ranking)} "
                "can be reached. For a host that is gone for good, there is `ringway retire`"
            )
        if all(host.id != self._context.me.id for host in survey.ranking):
            raise Redirected(Redirect(f"{shard} has moved", tuple(survey.ranking)))

    def _check_sources(self, shard: ShardId, survey: HolderSurvey, purpose: Purpose) -> None:
        """Raise unless the copies in reach are enough to start the new view from."""
        is_sound = survey.has_majority and not survey.outdated
        if is_sound or purpose is Purpose.RECOVER or not (survey.written or survey.views):
            return
        now = trio.current_time()
        oldest = now - _SHORTFALL_TTL
        self._shortfalls = {k: times for k, times in self._shortfalls.items() if times[1] > oldest}
        key = shard, max((view.epoch for view in survey.views.values()), default=0)
        since, _ = self._shortfalls.get(key, (now, now))
        self._shortfalls[key] = since, now
        if now < since + UNCLEAN_VIEW_CHANGE_AFTER:
            raise Unavailable(f"too few of the hosts that held {shard} can be reached")
        # An outdated copy could revive what has been deleted since.
        if survey.outdated or (not survey.views and purpose is Purpose.REPAIR):
            raise lost(shard)

    async def _form(self, shard: ShardId, survey: HolderSurvey, *, incomplete: bool) -> ShardView:
        """Copy, seal, copy again and install."""
        context, ranking, strays = self._context, survey.ranking, survey.strays
        replica = await context.replicas.open(shard)
        before = dict(survey.statuses)
        epoch = max((each.view.epoch for each in before.values() if each.view), default=0)
        view_id = context.router.random.getrandbits(62)
        if (lineage := survey.lineage) is not None:
            view_id = lineage << _OWN_BITS | view_id % (1 << _OWN_BITS)
        view = ShardView(epoch + 1, view_id, tuple(ranking), survey.size, incomplete)

        async def precopy(host: Contact) -> None:
            if not covers(before[host.id].vector or {}, replica.vector):
                await context.call(host, PREPARE, PrepareView(shard, hold=replica.vector))

        async def seal(host: Contact) -> None:
            request = PrepareView(shard, {} if host in ranking else None, seal=view.id)
            survey.statuses[host.id] = await context.call(host, PREPARE, request)

        async def install(host: Contact) -> None:
            if not await context.call(host, INSTALL, InstallView(shard, view, vector)):
                raise Unavailable("it has been sealed again")

        await self._copy(replica, survey)
        await ask_each([host for host in ranking if host.id != context.me.id], precopy)
        sealed = await ask_each([*ranking, *strays], seal)
        changed = any(survey.statuses[id].view != each.view for id, each in before.items())
        if changed or any(before[h.id].view for h in [*ranking, *strays] if h not in sealed):
            raise Unavailable(f"the holders of {shard} are changing")
        await self._copy(replica, survey)
        vector = replica.vector
        installed = await ask_each(ranking, install)
        if len(installed) < majority(view.size):
            raise Unavailable(f"too few hosts could take {shard}")
        if len(installed) == len(ranking):
            await ask_each(strays, install)
        _log.debug("%s is now held by %s", shard, ", ".join(id.short for id in view.members))
        return view

    async def _copy(self, replica: Replica, survey: HolderSurvey) -> None:
        for id, status in survey.statuses.items():
            source, goal = survey.contacts[id], status.vector or {}
            if not await self._context.copier.catch_up(replica, source, goal):
                raise Unavailable(f"{source} no longer has {replica.shard}")


class ViewChangeParticipant:
    """A host's part in view changes: asking a leader for one, and doing as a leader says."""

    def __init__(self, context: StoreContext, catalog: Catalog) -> None:
        self._context = context
        self._catalog = catalog
        self._leader = ViewChangeLeader(context, catalog)
        self._requests: SingleFlight[ChangeView, ShardView | None] = SingleFlight(context.start)
        context.rpc.serve(CHANGE_VIEW, self._on_change_view)
        context.rpc.serve(PREPARE, self._on_prepare)
        context.rpc.serve(INSTALL, self._on_install)

    async def change_view(
        self, shard: ShardId, purpose: Purpose = Purpose.REPAIR
    ) -> ShardView | None:
        """Have a shard's view brought in line with the hosts that there are, and return it."""
        request = ChangeView(shard, purpose)
        return await self._requests.join(request, functools.partial(self._ask_leader, request))

    async def _ask_leader(self, request: ChangeView) -> ShardView | None:
        """Ask the hosts in order of rank, so that a shard seldom has more than one leader."""
        context, shard = self._context, request.shard
        without = self._catalog.retired | ({context.me.id} if context.leaving else set())
        leaders = await rank(context, shard, self._catalog.copies(shard.bucket), without)
        failure: Unavailable = Unavailable(f"no host can be reached to hold {shard}")
        while leaders:
            try:
                answer = await context.call(leader := leaders.pop(0), CHANGE_VIEW, request)
            except Unavailable as error:  # the leader has died, or its disk has
                failure = failure if isinstance(error, Unreachable) else error
                continue
            if isinstance(answer, ViewChanged):
                return answer.view
            if not answer.holders:
                raise Redirected(answer)
            without.add(leader.id)
            leaders = [host for host in answer.holders if host.id not in without]
        raise failure

    async def _on_change_view(self, caller: Remote, request: ChangeView) -> ViewChanged | Redirect:
        await self._catalog.refresh()
        try:
            view = await self._leader.lead(request.shard, request.purpose, caller.contact)
            return ViewChanged(view)
        except Redirected as redirect:
            return redirect.answer
        except DiskFailure:
            raise
        except Unavailable as error:
            return Redirect(str(error))

    def _on_prepare(
        self, leader: Remote, request: PrepareView
    ) -> ReplicaStatus | Awaitable[ReplicaStatus]:
        async def once_copied(goal: Vector) -> ReplicaStatus:
            replica = await self._context.replicas.open(request.shard)
            await self._context.copier.catch_up(replica, leader.contact, goal)
            return self._seal(request)

        return self._seal(request) if request.hold is None else once_copied(request.hold)

    def _seal(self, request: PrepareView) -> ReplicaStatus:
        replica = self._context.replicas.get(request.shard)
        marked, leaving = self._catalog.is_written(request.shard), self._context.leaving
        if self._context.replicas.storage.database.damage:  # so no copy can be given or taken
            return ReplicaStatus(None, None, settled=False, marked=marked, leaving=True)
        if not replica or replica.dropped:
            return ReplicaStatus(None, None, settled=False, marked=marked, leaving=leaving)
        if request.seal is not None:
            replica.settled, replica.next_view = False, request.seal
        marked |= bool(replica.vector)
        superseded = replica.view is not None and self._context.me.id not in replica.view.members
        return ReplicaStatus(
            replica.vector, replica.view, replica.settled, marked, leaving, superseded
        )

    async def _on_install(self, leader: Remote, request: InstallView) -> bool:
        context, view = self._context, request.view
        if not (replica := context.replicas.get(request.shard)) or replica.next_view != view.id:
            return False
        if context.me.id not in view.members:
            if context.leaving:  # this host may come back, and must know its successors then
                await replica.save_view(view)
            else:
                await context.replicas.drop(replica, request.vector)
            return True
        copied = await context.copier.catch_up(replica, leader.contact, request.vector)
        if copied and replica.next_view == view.id:
            await replica.save_view(view)
            if replica.next_view == view.id:
                replica.settled = True
        return replica.is_settled_in(view.id)
