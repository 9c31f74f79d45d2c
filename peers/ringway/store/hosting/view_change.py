"""Finding out who should hold a shard, and who does.

Leading a shard from one view to the next, after a join, a leave, a crash or a partition.

The leader copies from every replica that it finds, and the new holders copy from it, while the old
view still serves. Then it seals them all, so that the old view acknowledges nothing more, copies
what came since, and installs the new view. Only when each new holder has everything do the others
let go. If the leader fails part-way, the replicas that it sealed ask for another.

A holder's part in its shards' views: following a leader, and asking for one.
"""

import contextlib
import functools
import logging
import weakref
from collections.abc import Awaitable, Callable, Iterable, Sequence

import trio

from ringway.placement import Redirect, ShardView, has_majority_of_latest, majority
from ringway.store.handlers import Redirected, lost
from ringway.store.hosting.catalog import Catalog
from ringway.store.hosting.context import StoreContext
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

_STATUS_TIMEOUT = 5.0


class HolderSurvey:
    def __init__(self, context: StoreContext, catalog: Catalog, shard: ShardId) -> None:
        self.ranking: list[Contact] = []  # those who should
        self.statuses: dict[Id, ReplicaStatus] = {}
        self.contacts: dict[Id, Contact] = {}  # of all that were asked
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
        """Those to go on from: blind ones only if there are no others."""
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
    def strays(self) -> list[Contact]:
        """Those who do, and should not."""
        ranked = {host.id for host in self.ranking}
        views = (id for id, each in self.statuses.items() if each.vector is not None)
        return [self.contacts[id] for id in views if id not in ranked]

    @property
    def agreed(self) -> ShardView | None:
        """The view that the right hosts are all in, if there is one."""
        statuses = [self.statuses[host.id] for host in self.ranking]
        view = statuses[0].view if statuses else None
        fits = view and {*view.members} == {h.id for h in self.ranking} and view.size == self.size
        return view if fits and all(s.settled and s.view == view for s in statuses) else None

    async def conduct(self, hints: Iterable[Contact] = ()) -> None:
        """A host that is silent or leaving is passed over, and the next stands in."""
        context, passed_over = self._context, set(self._catalog.retired)
        while True:
            self.ranking = await rank(context, self._shard, self._copies, passed_over)
            await self._ask([*self.ranking, context.me, *hints])
            unfit = {host.id for host in self.ranking if not self._is_willing(host.id)}
            if not unfit:
                break
            passed_over |= unfit
        if not any(each.settled and each.complete for each in self.statuses.values()):
            # Nobody here has followed the shard all along, so it may have moved on without them.
            await self._ask(
                await context.router.holders(self._shard.position, 2 * self._copies + 3)
            )
        context.known_hosts.count(host.id for host in self.ranking)
        context.known_hosts.count(id for view in self.views.values() for id in view.members)

    def _is_willing(self, host: Id) -> bool:
        return host in self.statuses and not self.statuses[host].leaving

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
        context = self._context
        with contextlib.suppress(Unavailable), trio.move_on_after(_STATUS_TIMEOUT):
            status = await context.call(host, PREPARE, PrepareView(self._shard))
            self.statuses[host.id] = status
            if view := status.view:
                self._visit((h for h in view.holders if not context.router.is_dead(h.id)), nursery)


async def rank(
    context: StoreContext, shard: ShardId, copies: int, without: set[Id]
) -> list[Contact]:
    count = copies
    while True:
        found = await context.router.holders(shard.position, count)
        willing = [host for host in found if host.id not in without]
        if len(willing) >= copies or len(found) < count:
            return willing[:copies]
        count += copies - len(willing)


UNCLEAN_VIEW_CHANGE_AFTER = (
    8.0  # for a majority of the old holders to turn up, before those that survive must do
)

_SHORTFALL_TTL = 60.0

_log = logging.getLogger("ringway")


class ViewChangeLeader:
    def __init__(self, context: StoreContext, catalog: Catalog) -> None:
        self._context = context
        self._catalog = catalog
        self._turns = weakref.WeakValueDictionary[ShardId, trio.Lock]()
        self._short: dict[tuple[ShardId, int], tuple[float, float]] = {}  # first and last found so

    async def lead(self, shard: ShardId, purpose: Purpose, caller: Contact) -> ShardView | None:
        """Return the view that now holds, or None for a shard that nobody has written."""
        async with self._turns.setdefault(shard, trio.Lock()):
            survey = HolderSurvey(self._context, self._catalog, shard)
            await survey.conduct([caller])
            if not (survey.written or survey.views or survey.strays or purpose is Purpose.WRITE):
                return None
            view = survey.agreed
            if view and not survey.strays and not (view.incomplete and purpose is Purpose.RECOVER):
                return view
            self._check_quorum(shard, survey)
            self._check_sources(shard, survey, purpose)
            return await self._form(
                shard, survey, incomplete=survey.lost and purpose is not Purpose.RECOVER
            )

    def _check_quorum(self, shard: ShardId, survey: HolderSurvey) -> None:
        if len(survey.ranking) < majority(survey.size):
            raise Unavailable(
                f"{shard} needs {majority(survey.size)} hosts, and only {len(survey.ranking)} "
                "can be reached. For a host that is gone for good, there is `ringway retire`"
            )
        if all(host.id != self._context.me.id for host in survey.ranking):
            raise Redirected(Redirect(f"{shard} has moved", tuple(survey.ranking)))

    def _check_sources(self, shard: ShardId, survey: HolderSurvey, purpose: Purpose) -> None:
        is_sound = survey.has_majority and not survey.outdated
        if is_sound or purpose is Purpose.RECOVER or not (survey.written or survey.views):
            return
        now = trio.current_time()
        self._short = {k: t for k, t in self._short.items() if t[1] > now - _SHORTFALL_TTL}
        key = shard, max((view.epoch for view in survey.views.values()), default=0)
        since, _ = self._short.get(key, (now, now))
        self._short[key] = since, now
        if now < since + UNCLEAN_VIEW_CHANGE_AFTER:
            raise Unavailable(f"too few of the hosts that held {shard} can be reached")
        # An outdated copy could revive what has been deleted since.
        if survey.outdated or (not survey.views and purpose is Purpose.REPAIR):
            raise lost(shard)

    async def _form(self, shard: ShardId, survey: HolderSurvey, *, incomplete: bool) -> ShardView:
        context, ranking, strays = self._context, survey.ranking, survey.strays
        replica = await context.replicas.open(shard)
        before = dict(survey.statuses)
        epoch = max((each.view.epoch for each in before.values() if each.view), default=0)
        view = ShardView(
            epoch + 1, context.router.random.getrandbits(62), (*ranking,), survey.size, incomplete
        )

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
        await _each([host for host in ranking if host.id != context.me.id], precopy)
        unsealed = await _each([*ranking, *strays], seal)
        changed = any(survey.statuses[id].view != each.view for id, each in before.items())
        if changed or any(before[host.id].view for host in unsealed):
            raise Unavailable(f"the holders of {shard} are changing")
        await self._copy(replica, survey)
        vector = replica.vector
        missing = await _each(ranking, install)
        if len(ranking) - len(missing) < majority(view.size):
            raise Unavailable(f"too few hosts could take {shard}")
        if not missing:
            await _each(strays, install)
        _log.debug("%s is now held by %s", shard, ", ".join(id.short for id in view.members))
        return view

    async def _copy(self, replica: Replica, survey: HolderSurvey) -> None:
        for id, status in survey.statuses.items():
            source, goal = survey.contacts[id], status.vector or {}
            if not await self._context.copier.catch_up(replica, source, goal):
                raise Unavailable(f"{source} no longer has {replica.shard}")


async def _each(
    hosts: Sequence[Contact], step: Callable[[Contact], Awaitable[None]]
) -> list[Contact]:
    """Take a step with all of them at once, and return those with which it failed."""
    failed = list(hosts)

    async def take(host: Contact) -> None:
        with contextlib.suppress(Unavailable):
            await step(host)
            failed.remove(host)

    async with open_nursery() as nursery:
        for host in hosts:
            nursery.start_soon(take, host)
    return failed


class ViewChangeParticipant:
    def __init__(self, context: StoreContext, catalog: Catalog) -> None:
        self._context = context
        self._catalog = catalog
        self._handover = ViewChangeLeader(context, catalog)
        self._flights: SingleFlight[ChangeView, ShardView | None] = SingleFlight(context.start)
        context.rpc.serve(CHANGE_VIEW, self._on_change_view)
        context.rpc.serve(PREPARE, self._on_prepare)
        context.rpc.serve(INSTALL, self._on_install)

    async def change_view(
        self, shard: ShardId, purpose: Purpose = Purpose.REPAIR
    ) -> ShardView | None:
        """Have a shard's view brought in line with the hosts that there are, and return it."""
        request = ChangeView(shard, purpose)
        return await self._flights.join(request, functools.partial(self._ask_leader, request))

    async def _ask_leader(self, request: ChangeView) -> ShardView | None:
        """The first in rank leads, so that there is seldom more than one."""
        context, shard = self._context, request.shard
        without = self._catalog.retired | ({context.me.id} if context.leaving else set())
        leaders = await rank(context, shard, self._catalog.copies(shard.bucket), without)
        failure: Unavailable = Unavailable(f"no host can be reached to hold {shard}")
        while leaders:
            try:
                answer = await context.call(leader := leaders.pop(0), CHANGE_VIEW, request)
            except Unavailable as error:  # it has died, or its disk has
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
            return ViewChanged(
                await self._handover.lead(request.shard, request.purpose, caller.contact)
            )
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
        if self._context.replicas.storage.database.damage:  # it has no copy, and can take none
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
            if context.leaving:  # it may well come back, and must know then who has gone on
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
