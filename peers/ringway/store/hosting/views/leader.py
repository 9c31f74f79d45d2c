"""Leading a view change. Any host may, at any time, and any other may finish what it leaves undone.

A change goes in five steps, and the old view serves until the third:

    invite   the new holders make replicas, and copy what the old ones have
    prepare  a majority of the old view promises to accept no earlier ballot
    accept   a majority accepts the new view, which seals the old one
    install  the new holders copy what came since the invitation, and serve
    release  other replicas hand over any writes that only they have, and are dropped
"""

import functools
import logging
import weakref
from collections.abc import Iterable

import trio

from ringway.placement import MAX_COPIES, Redirect, majority
from ringway.raft import EPOCH_SPAN, Remedy
from ringway.store.handlers import Redirected, ShardLost, ShardRemoved, removed, suggest_any_copy
from ringway.store.hosting import protocol
from ringway.store.hosting.catalog import Catalog
from ringway.store.hosting.catalog_sync import CatalogSync
from ringway.store.hosting.catalog_writer import CatalogWriter
from ringway.store.hosting.context import StoreContext, ask_each
from ringway.store.hosting.protocol import ChangeView, CopySource, Purpose, ReplicaStatus
from ringway.store.hosting.views import plan
from ringway.store.hosting.views.survey import HolderSurvey, rank
from ringway.store.protocol import RemovedBucket
from ringway.store.shard import ShardId, ShardView, Vector, covers, joined
from ringway.store.shard.membership import Ballot, ViewProposal
from ringway_overlay.errors import Unavailable
from ringway_overlay.identity import Id
from ringway_overlay.link import Contact, Remote, Unreachable
from ringway_overlay.rpc import Method
from ringway_overlay.rpc.methods import Request
from ringway_overlay.tasks import SingleFlight, for_each

_INVITATION_ROUNDS = 3  # or sources that have failed would have every host invited in turn

_log = logging.getLogger("ringway")


class ViewChanges:
    """Asks for view changes, and leads those that this host is asked for, one a shard at a time."""

    def __init__(
        self,
        context: StoreContext,
        catalog: Catalog,
        catalog_sync: CatalogSync,
        catalog_writer: CatalogWriter,
    ) -> None:
        self._context = context
        self._catalog = catalog
        self._catalog_sync = catalog_sync
        self._catalog_writer = catalog_writer
        self._requests: SingleFlight[ChangeView, ShardView | None] = SingleFlight(context.start)
        self._turns = weakref.WeakValueDictionary[ShardId, trio.Lock]()
        context.rpc.serve(protocol.CHANGE_VIEW, self._on_change_view)

    async def change_view(
        self, shard: ShardId, purpose: Purpose = Purpose.REPAIR
    ) -> ShardView | None:
        """Have a shard's view brought in line with the hosts that there are, and return it.

        None means that the root group has no record of the shard, and so it was never written.
        `ShardRemoved` means that the shard's chain has ended, or can no longer begin.
        """
        request = ChangeView(shard, purpose)
        return await self._requests.join(request, functools.partial(self._ask_leader, request))

    async def _ask_leader(self, request: ChangeView) -> ShardView | None:
        """Ask the hosts in order of rank, so that two seldom compete to lead."""
        context, shard = self._context, request.shard
        without = self._catalog.retired | ({context.me.id} if context.leaving else set())
        failure = Unavailable(f"no host can be reached to hold {shard}")
        for leader in await rank(context, shard, self._catalog.copies(shard.bucket), without):
            try:
                answer = await context.call(leader, protocol.CHANGE_VIEW, request)
            except Unavailable as error:
                failure = failure if isinstance(error, Unreachable) else error
                continue
            if isinstance(answer, RemovedBucket):
                raise ShardRemoved(answer)
            if isinstance(answer, Redirect):
                raise Redirected(answer)
            if answer.loss:
                raise ShardLost(Redirect(answer.loss))
            return answer.view
        raise failure

    async def _on_change_view(
        self, caller: Remote, request: ChangeView
    ) -> protocol.ViewChanged | Redirect:
        catalog, shard = self._catalog, request.shard
        if request.purpose is Purpose.REMOVE and not catalog.is_closing(shard):
            await self._catalog_sync.learn_from(caller.contact)
        await self._catalog_sync.hear_of(shard.bucket, caller.contact)
        await self._catalog_sync.wait_until_current()
        async with self._turns.setdefault(shard, trio.Lock()):
            if catalog.is_removed(shard):
                return removed(shard).answer
            change = _ViewChange(
                self._context, catalog, self._catalog_sync, self._catalog_writer, shard
            )
            try:
                return protocol.ViewChanged(await change.run(request.purpose, caller.contact))
            except ShardRemoved as closed:
                return closed.answer
            except ShardLost as lost:
                return protocol.ViewChanged(None, str(lost))
            except Unavailable as error:
                return Redirect(str(error), view.holders if (view := change.serving) else ())


class _ViewChange:
    """One attempt. The survey's statuses are kept up to date with every answer."""

    def __init__(
        self,
        context: StoreContext,
        catalog: Catalog,
        catalog_sync: CatalogSync,
        catalog_writer: CatalogWriter,
        shard: ShardId,
    ) -> None:
        self.serving: ShardView | None = None  # the view that goes on if the attempt fails
        self._context = context
        self._catalog = catalog
        self._catalog_sync = catalog_sync
        self._catalog_writer = catalog_writer
        self._shard = shard
        self._survey = HolderSurvey(context, catalog, shard)
        self._statuses = self._survey.statuses
        self._errors: dict[Id, str] = {}

    async def run(self, purpose: Purpose, caller: Contact) -> ShardView | None:
        survey = self._survey
        await survey.conduct([caller])
        view = survey.latest if survey.has_majority else await self._begin_chain(purpose)
        if not view:
            return None
        if view.is_final:
            raise removed(self._shard)
        filled = (id for id, each in self._statuses.items() if each.membership.view == view)
        await self._install(view, self._sources(filled))
        is_sealed = any(self._statuses[host].membership.accepted for host in self._installed(view))
        self.serving = None if is_sealed else view
        while self._catalog.is_closing(self._shard):  # until `_choose` raises
            final = self._final_view(view.epoch, view.number + 1)
            view, sealed = await self._choose(view, final)
            await self._install(view, sealed)
        if successor := await self._successor(view, is_due=is_sealed):
            view, sealed = await self._choose(view, successor)
            await self._install(view, sealed)
            self.serving = view
            _log.debug("%s is held by %s", self._shard, ", ".join(id.short for id in view.members))
        await self._release_others(view)
        return view

    # The first view of a chain.

    async def _begin_chain(self, purpose: Purpose) -> ShardView | None:
        """For a shard that is new or recovered. Otherwise raise that it has no majority."""
        survey, catalog, shard, old = self._survey, self._catalog, self._shard, self._survey.latest
        if old and not old.epoch:  # of format 1. With no root group, that is the error to give
            await self._catalog_sync.catch_up()
        is_known = bool(old) or catalog.is_written(shard)
        if (
            is_known
            and purpose is not Purpose.RECOVER
            and not (old and await self._may_restart(old))
        ):
            raise self._no_majority()
        await (
            self._catalog_sync.catch_up()
            if is_known
            else self._catalog_sync.learn_written(shard.bucket)
        )
        if catalog.is_removed(shard):
            raise removed(shard)
        if catalog.first_view(shard) != survey.first_view or (
            catalog.is_written(shard) and not is_known
        ):
            return await self._find_recorded_view()
        if catalog.is_being_removed(shard.bucket):
            final = self._final_view(catalog.next_epoch, 0)
            if is_known and not await self._catalog_writer.record_first_view(
                shard, final, replacing=survey.first_view
            ):
                return await self._find_recorded_view()
            raise removed(shard)
        has_data = any(status.vector for status in self._statuses.values())
        if not (is_known or has_data or purpose is Purpose.WRITE):
            return None
        number = old.number + 2 if old else 0  # past any successor that it is sealed for
        await self._recruit(number, self._sources(self._statuses))
        size = min(survey.copies, max(self._context.known_hosts.size, len(survey.ranking)))
        goes_on_alone = purpose is Purpose.RECOVER or self._context.is_only_root_voter
        if goes_on_alone and 0 < len(survey.ranking) < majority(size):
            size = len(survey.ranking)
        if len(survey.ranking) < majority(size):
            raise Unavailable(
                f"{shard} needs {majority(size)} hosts, and only {len(survey.ranking)} can take "
                f"it: {self._context.tuned(Remedy).start}, or `ringway retire` those that are gone"
            )
        replicas = {h.id: self._statuses[h.id].membership.replica for h in survey.ranking}
        holders, id = tuple(survey.ranking), self._random()
        view = ShardView(catalog.next_epoch, number, id, holders, replicas, size, is_first=True)
        if not await self._catalog_writer.record_first_view(
            shard, view, replacing=survey.first_view
        ):
            return await self._find_recorded_view()
        if old:
            _log.info("%s goes on from the copies in reach, in a new epoch", shard)
        return view

    async def _may_restart(self, view: ShardView) -> bool:
        """Whether restored disks may begin a chain with no operator's word.

        They cannot show that their view was the last, so no host may have a later one. A small
        network can ask every host. A large one goes on only if its root group was restored too.
        """
        context, catalog = self._context, self._catalog
        if not plan.may_restart(view, self._statuses, catalog.retired):
            return False
        if not view.epoch:  # of format 1. The upgrade has waited for every host already
            return True
        if len(await context.nearby_hosts()) > MAX_COPIES:
            await self._catalog_sync.catch_up()
            return catalog.next_epoch // EPOCH_SPAN > view.epoch // EPOCH_SPAN
        hosts = await context.every_host()
        await self._survey.ask(hosts or ())
        has_all = hosts is not None and all(host.id in self._statuses for host in hosts)
        return has_all and self._survey.latest == view

    async def _find_recorded_view(self) -> ShardView:
        """Another leader has begun a chain, of which this host's cache knew nothing."""
        survey = self._survey
        survey.first_view = self._catalog.first_view(self._shard)
        self._statuses.clear()
        survey.contacts.clear()
        await survey.conduct()
        if not (survey.latest and survey.has_majority):
            raise self._no_majority()
        return survey.latest

    def _no_majority(self) -> Unavailable:
        latest = self._survey.latest
        view = plan.awaited_view(latest, self._statuses) if latest else None
        states = plan.holder_states(view, self._statuses) if view else {}
        missing = [
            f"host {id.short} is {state}" for id, state in states.items() if state != "sound"
        ]
        cause = ", ".join(missing) or "no host has a copy"
        remedy, has_copy = self._context.tuned(Remedy), self._survey.has_copy
        reason = f"{self._shard} has no majority in reach: {cause}. To go on, {remedy}"
        reason = suggest_any_copy(reason, self._shard.bucket)
        is_lost = not (view and has_copy) or plan.is_lost_for_good(view, self._statuses)
        return ShardLost(Redirect(reason)) if is_lost else Unavailable(reason)

    # Each later view.

    async def _successor(self, view: ShardView, *, is_due: bool) -> ShardView | None:
        """The view that should come next, once its holders have copied the shard, if any should."""
        survey, retired = self._survey, self._catalog.retired
        await self._recruit(view.number + 1, self._sources(self._installed(view)), view)
        ranking, hosts = survey.ranking, max(self._context.known_hosts.size, len(survey.ranking))
        size = plan.next_size(view, survey.copies, hosts, retired)
        if len(ranking) == 1 and plan.is_left_to_one(view, self._statuses):
            size = 1
        holders = plan.next_holders(view, ranking, size, self._statuses, retired)
        replicas = {host.id: view.replicas.get(host.id, b"") for host in holders}
        replicas.update((host.id, self._statuses[host.id].membership.replica) for host in ranking)
        if len(ranking) < majority(size):  # a view must never begin without a live majority
            holders, replicas, size = [*view.holders], view.replicas, view.size
        addresses = {host.id: host.addresses for host in view.holders}
        is_same = (replicas, size) == (view.replicas, view.size) and all(
            host.addresses == addresses[host.id] for host in holders
        )
        if is_same and not is_due:
            return None
        return ShardView(view.epoch, view.number + 1, self._random(), (*holders,), replicas, size)

    async def _recruit(
        self, number: int, sources: list[CopySource], view: ShardView | None = None
    ) -> None:
        """Have each ranked host copy the sources, and rank again without any that cannot."""
        survey = self._survey
        ready = set(self._installed(view) if view else ())
        request = protocol.InviteReplica(self._shard, number, sources)
        for _ in range(_INVITATION_ROUNDS):
            invited = {host.id for host in survey.ranking} - ready
            answers = await self._ask(invited, protocol.INVITE, request)
            # A host has no replica to list if another leader's release was dropping it just then.
            ready.update(id for id, status in answers.items() if status.membership.replica)
            if invited <= ready:
                return
            survey.passed_over |= invited - ready
            await survey.conduct()
        survey.ranking = [host for host in survey.ranking if host.id in ready]

    async def _choose(
        self, view: ShardView, successor: ShardView
    ) -> tuple[ShardView, list[CopySource]]:
        """Paxos among a view's holders. Return the chosen view, and the majority that it sealed."""
        acceptors = self._installed(view)
        last = max(self._statuses[host].membership.promised for host in acceptors)
        ballot = Ballot(last.round + 1, self._random())
        request = protocol.PrepareView(self._shard, view, ballot)
        answers = await self._ask(acceptors, protocol.PREPARE, request)
        promises = {id: each for id, each in answers.items() if each.membership.promised == ballot}
        self._require(len(promises) >= view.majority)
        if earlier := plan.possibly_chosen(view, promises):
            successor = earlier
            self._require(plan.has_majority(successor, self._statuses))
        proposal = ViewProposal(ballot, successor)
        accept = protocol.AcceptView(self._shard, view, proposal)
        answers = await self._ask(promises, protocol.ACCEPT, accept)
        sealed = [id for id, each in answers.items() if each.membership.accepted == proposal]
        self._require(len(sealed) >= view.majority)
        if successor.is_final:
            raise removed(self._shard)
        return successor, self._sources(sealed)

    def _final_view(self, epoch: int, number: int) -> ShardView:
        return ShardView(epoch, number, self._random(), (), {}, 0)

    async def _install(self, view: ShardView, sources: list[CopySource]) -> None:
        """The sources are a sealed majority of the view before, or copies made in this view."""
        self._require(bool(sources) or view.is_first)
        listed = {id: s for id, s in self._statuses.items() if s.membership.is_listed_in(view)}
        waiting = [
            id
            for id, each in listed.items()
            if not (
                each.membership.has_installed(view) and (each.settled or each.membership.accepted)
            )
        ]
        await self._ask(waiting, protocol.INSTALL, protocol.InstallView(self._shard, view, sources))
        self._require(len(self._installed(view)) >= view.majority)

    async def _release_others(self, view: ShardView) -> None:
        """A copy is dropped only once the view has all that it has, and no fewer live copies."""
        holders = self._installed(view)
        others = [
            id
            for id, each in self._statuses.items()
            if each.vector is not None and id not in view.members
        ]
        if not others or len(holders) < sum(id in self._statuses for id in view.members):
            return
        sources = self._sources(others)
        vector = functools.reduce(joined, (source.vector for source in sources), Vector())
        behind = [id for id in holders if not covers(self._statuses[id].vector or {}, vector)]
        request = protocol.InviteReplica(self._shard, view.number, sources)
        if len(await self._ask(behind, protocol.INVITE, request)) == len(behind):
            release = protocol.ReleaseReplica(self._shard, view, vector)
            hosts = [self._survey.contacts[id] for id in others]
            await ask_each(hosts, lambda h: self._context.call(h, protocol.RELEASE, release))

    def _installed(self, view: ShardView) -> list[Id]:
        return [id for id, each in self._statuses.items() if each.membership.has_installed(view)]

    def _sources(self, hosts: Iterable[Id]) -> list[CopySource]:
        vectors = ((self._survey.contacts[id], self._statuses[id].vector) for id in hosts)
        return [CopySource(host, vector) for host, vector in vectors if vector is not None]

    async def _ask(
        self, hosts: Iterable[Id], method: Method[Request, ReplicaStatus], request: Request
    ) -> dict[Id, ReplicaStatus]:
        answers = {}

        async def ask(host: Id) -> None:
            try:
                answers[host] = await self._context.call(
                    self._survey.contacts[host], method, request
                )
            except Unavailable as error:
                self._errors[host] = str(error)

        await for_each(sorted(hosts), ask)
        self._statuses.update(answers)
        return answers

    def _require(self, has_majority: bool) -> None:
        if not has_majority:
            causes = "".join(f"; host {id.short}: {error}" for id, error in self._errors.items())
            raise Unavailable(f"the holders of {self._shard} are changing, or have failed{causes}")

    def _random(self) -> int:
        return self._context.router.random.getrandbits(62)
