"""A host's part in the directory: keeping leases, and matching them with the opposite kind."""

import dataclasses
import functools
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any, Generic, TypeVar

import trio

from ringway.directory import protocol, quorum
from ringway.directory.protocol import HOLDERS, LEASE_TTL, SETTLING_TIME, LeaseKind, Listing, key_of
from ringway.directory.roster import HeldPart, Roster, Rosters
from ringway.directory.table import LeaseRecord, LeaseTable
from ringway.service import HostContext
from ringway_overlay.access import Chain
from ringway_overlay.errors import TooLarge, Unavailable
from ringway_overlay.identity import Id
from ringway_overlay.limits.lease_memory import (
    MemoryCharge,
    SharedMemoryQuota,
    content_weight,
    reading_cost,
)
from ringway_overlay.link import Contact, Remote

T = TypeVar("T")

# Costs are seconds of CPU time, which are charged to a tenant's budget.
_COST_PER_TEST, _COST_PER_TESTED_BYTE, _MAX_TESTED_BYTES = 2e-6, 0.03e-6, 1024
_COST_PER_INSPECTED_LEASE = 5e-6
_COST_PER_ROSTER_PART, _COST_PER_ROSTER_ENTRY = 20e-6, 10e-6
_COST_PER_LEASE = 200e-6
# Each match leads to a stream, but this host is likely to open or relay only the first few.
_COST_PER_MATCH, _MAX_CHARGED_MATCHES = 100e-6, 5

# Far more than a listing's memory, so that a tenant's leases make at most 2 MiB of a reply.
_WEIGHT_PER_LISTED_BYTE = 32
_USUAL_HOST_SIZE, _USUAL_LISTING_SIZE = 32, 128  # bytes that every listing is charged for


@dataclasses.dataclass(frozen=True)
class LeasePolicy(Generic[T]):
    """How a holder reads the content of one service's leases, as values of type `T`."""

    admit: Callable[[str, Chain, bytes], T]  # reads content, unless the chain lacks the right to it
    meet: Callable[[T, T], bool]  # whether two leases match
    weigh: Callable[[T], int] = lambda _: 0  # memory that content takes, beyond its length


class DirectoryServer:
    """Holds the leases that are registered at this host, in memory.

    It takes any slot's leases, and leaves it to readers to know who the holders are. Each reply has
    a `HolderStatus`, from which they judge how far to rely on it. A client's leases are charged to
    its tenant, which has one share of memory and of CPU time for all kinds.
    """

    def __init__(self, context: HostContext) -> None:
        self._rpc = context.rpc
        self._budgets = context.budgets
        self._memory_quota = SharedMemoryQuota()
        self._router = context.router
        self._trust = context.trust
        self._policies: dict[LeaseKind, LeasePolicy[Any]] = {}
        self._tables: dict[tuple[LeaseKind | None, int], LeaseTable[Any]] = defaultdict(
            lambda: LeaseTable(context.router.random.getrandbits(48), self._memory_quota)
        )
        self._opposites: dict[str, tuple[LeaseKind, LeaseKind | None]] = {}  # by the first's name
        self._rosters = Rosters()
        context.rpc.serve(protocol.HEARTBEAT, self._on_heartbeat)
        context.rpc.on_left.append(self._withdraw_all)

    def serve_pair(self, one: LeaseKind, other: LeaseKind, policy: LeasePolicy[T]) -> None:
        """Hold leases of two kinds that look for each other."""
        self._serve(one, other, policy)
        self._serve(other, one, policy)

    def serve_searchable(self, kind: protocol.SearchableKind, policy: LeasePolicy[T]) -> None:
        self._serve(kind, None, policy)  # whose tables stay empty
        self._rpc.serve(kind.find, functools.partial(self._find, kind))

    @property
    def leases(self) -> int:
        return sum(len(self._table(kind, slot)) for kind, slot in self._tables)

    def _serve(self, kind: LeaseKind, other: LeaseKind | None, policy: LeasePolicy[T]) -> None:
        self._policies[kind], self._opposites[kind.name] = policy, (kind, other)
        self._rpc.serve(kind.register, functools.partial(self._register, kind, other))
        self._rpc.serve(kind.withdraw, functools.partial(self._withdraw, kind))
        self._rpc.serve(kind.inspect, functools.partial(self._inspect, kind))
        if isinstance(kind, protocol.SendingKind):
            self._rpc.serve(kind.go_on_alone, self._on_going_on_alone)

    async def _on_going_on_alone(self, owner: Remote, _: None) -> bool:
        if is_alone := self._router.cut_off:
            await self._router.isolation.owe()
        return is_alone

    def _register(
        self, kind: LeaseKind, other: LeaseKind | None, owner: Remote, request: protocol.Register
    ) -> protocol.RegisterReply:
        ours, theirs = self._table(kind, request.slot), self._table(other, request.slot)
        listing, tenant = _listing(owner, request), owner.chain.tenant
        before = ours.get(listing.key)
        if before and before.listing.content != listing.content:
            before = None
        if before and before.owner is owner:  # a renewal over the same link: the same rights
            meaning, charge = before.meaning, before.charge
            if charge and listing != before.listing:
                listing, charge = self._amend(before, charge, listing)
        else:
            meaning, charge = self._accept(kind, owner, listing, before)
        stored_at = before.stored_at if before else ours.version
        told = theirs.version
        record = LeaseRecord(listing, meaning, owner, charge, told, stored_at, quiet_until=told)
        ours.put(record, trio.current_time() + LEASE_TTL)
        # A change is paid for by its maker, and not by those who then read of it in the journal.
        passes = 2 if not before else (listing != before.listing) + (request.seen != before.told)
        cost = _COST_PER_TEST + _COST_PER_TESTED_BYTE * min(len(listing.content), _MAX_TESTED_BYTES)
        self._budgets.spend(tenant, passes * len(theirs) * cost)
        seen = before.quiet_until if before and request.seen == before.told else request.seen
        update = theirs.read(seen, functools.partial(self._policies[kind].meet, meaning))
        if not before:
            matches = min(len(update.listings), _MAX_CHARGED_MATCHES)
            self._budgets.spend(tenant, matches * _COST_PER_MATCH)
        return protocol.RegisterReply(
            self._status(request.slot), update, stored_at, self._separations()
        )

    def _on_heartbeat(self, owner: Remote, request: protocol.Heartbeat) -> protocol.HeartbeatReply:
        now, tenant = trio.current_time(), owner.chain.tenant
        self._rosters.expire(now)
        contact, host = owner.contact.plain(), _attached_host(owner, request.attached_host)
        roster = self._rosters.get(owner)
        if request.parts is not None:
            self._budgets.spend(tenant, len(request.parts) * _COST_PER_ROSTER_PART)
            parts = list({(p.kind, p.slot): self._hold(p) for p in request.parts}.values())
            self._rosters.remove(owner)
            roster = Roster(request.roster, owner, contact, host, parts)
        elif not (
            roster
            and roster.owner is owner
            and (roster.number, roster.contact, roster.attached_host)
            == (request.roster, contact, host)
        ):
            return protocol.HeartbeatReply(is_known=False)
        outdated: list[tuple[int, int]] = []
        for part in roster.parts:
            part.ours.expire(now)
            part.theirs.expire(now)
            if part.checked != (part.ours.changes, part.theirs.changes):
                self._budgets.spend(tenant, len(part.seen) * _COST_PER_ROSTER_ENTRY)
                outdated.extend((part.slot, number) for number in roster.review(part))
        roster.parts = [part for part in roster.parts if part.seen]
        if roster.parts:  # so a roster's memory is bounded by the leases that were paid for
            self._rosters.renew(roster, now + LEASE_TTL)
        statuses = tuple(self._unusual_statuses(roster))
        return protocol.HeartbeatReply(True, statuses, tuple(outdated), self._separations())

    def _separations(self) -> protocol.SeparationStatus:
        return protocol.SeparationStatus(*self._router.merger.separations.review())

    def _unusual_statuses(self, roster: Roster) -> Iterator[tuple[int, protocol.HolderStatus]]:
        for slot, holders in {part.slot: part.holders for part in roster.parts}.items():
            status = self._status(slot)
            if not (quorum.is_steady(status) and holders.issuperset(status.contenders)):
                yield slot, status

    def _hold(self, part: protocol.RosterPart) -> HeldPart:
        if part.kind not in self._opposites:
            raise Unavailable("this host does not hold leases of that kind")
        kind, other = self._opposites[part.kind]
        ours, theirs = self._table(kind, part.slot), self._table(other, part.slot)
        seen = {entry.number: entry.seen for entry in part.leases}
        meet = self._policies[kind].meet
        return HeldPart(part.slot, frozenset(part.holders), ours, theirs, meet, seen)

    def _accept(
        self, kind: LeaseKind, owner: Remote, listing: Listing, before: LeaseRecord[T] | None
    ) -> tuple[T, MemoryCharge | None]:
        """Check a lease's rights and its tenant's limits. Return its meaning and its charge.

        A tenant that is out of CPU time gets no new lease, which leaves that time for renewals.
        """
        content, tenant, policy = listing.content, owner.chain.tenant, self._policies[kind]
        if not tenant:
            return policy.admit(kind.right, owner.chain, content), None
        if not before:
            self._budgets.require(tenant)
            self._budgets.spend(tenant, _COST_PER_LEASE)
        if not self._memory_quota.has(tenant, content):
            self._budgets.spend(tenant, reading_cost(len(content)))
        meaning = policy.admit(kind.right, owner.chain, content)
        shared = content_weight(len(content)) + policy.weigh(meaning)
        charge = MemoryCharge(tenant, content, shared, _weight(listing))
        if not (before and before.charge == charge) and not self._has_room_for(charge):
            raise TooLarge(
                "this ticket's leases have filled their share of a directory holder: "
                "use fewer subscriptions, advertisements and services, or shorter filters"
            )
        return meaning, charge

    def _amend(
        self, before: LeaseRecord[T], charge: MemoryCharge, listing: Listing
    ) -> tuple[Listing, MemoryCharge]:
        """Note a new attached host if its tenant can pay. The lease is renewed either way."""
        amended = dataclasses.replace(charge, own=_weight(listing))
        fits = amended.own <= charge.own or self._memory_quota.fits(amended)
        if fits and self._budgets.has_time(charge.tenant):
            return listing, amended
        return before.listing, charge

    def _has_room_for(self, charge: MemoryCharge) -> bool:
        if not self._memory_quota.fits(charge):
            self._expire(trio.current_time())
        return self._memory_quota.fits(charge)

    def _expire(self, now: float) -> None:
        self._rosters.expire(now)
        for table in self._tables.values():
            table.expire(now)

    def _find(
        self, kind: protocol.SearchableKind, seeker: Remote, request: protocol.Find
    ) -> protocol.FindReply:
        policy, table = self._policies[kind], self._table(kind, request.slot)
        wanted = policy.admit(kind.find.right, seeker.chain, request.content)
        self._budgets.spend(seeker.chain.tenant, len(table) * _COST_PER_TEST)
        listings = [entry.listing for entry in table if policy.meet(wanted, entry.meaning)]
        lost = [] if listings else self._dead_contenders(request.slot)
        return protocol.FindReply(self._status(request.slot), listings, lost)

    def _dead_contenders(self, slot: int) -> list[Id]:
        contenders = self._router.neighbourhood.contenders(key_of(slot), HOLDERS, LEASE_TTL)
        return [contender for contender in contenders if self._router.is_dead(contender)]

    def _inspect(
        self, kind: LeaseKind, caller: Remote, request: protocol.Inspect
    ) -> protocol.InspectReply:
        table = self._table(kind, request.slot)
        self._budgets.spend(caller.chain.tenant, len(table) * _COST_PER_INSPECTED_LEASE)
        listings = [protocol.NamedListing(entry.listing, entry.owner.chain.name) for entry in table]
        return protocol.InspectReply(self._status(request.slot), listings)

    def _withdraw(self, kind: LeaseKind, owner: Remote, request: protocol.Withdraw) -> None:
        self._table(kind, request.slot).remove((owner.id, request.number))

    def _withdraw_all(self, owner: Remote) -> None:
        self._rosters.remove(owner)
        for table in self._tables.values():
            table.remove_all(owner)

    def _table(self, kind: LeaseKind | None, slot: int) -> LeaseTable[Any]:
        table = self._tables[kind, slot]
        self._rosters.expire(now := trio.current_time())
        table.expire(now)
        return table

    def _status(self, slot: int) -> protocol.HolderStatus:
        router, trust, since = self._router, self._trust, self._router.serving_since
        settled_before = trio.current_time() - SETTLING_TIME
        warm = since is not None and max(since, trust.admits_clients_from) < settled_before
        notices = router.merge_notices
        return protocol.HolderStatus(
            contenders=router.neighbourhood.contenders(key_of(slot), HOLDERS, SETTLING_TIME),
            warm=warm,
            restarted=router.resumed and not warm,
            cut_off=router.cut_off,
            refuses_clients=not trust.admits_clients,
            merging=notices.under_way,
            news_age=trio.current_time() - notices.last_news if notices.under_way else 0,
        )


def _attached_host(owner: Remote, claimed: Contact | None) -> Contact | None:
    return claimed.plain() if claimed and not owner.is_host and claimed.id != owner.id else None


def _listing(owner: Remote, request: protocol.Register) -> Listing:
    host = _attached_host(owner, request.attached_host)
    contact, tenant = owner.contact.plain(), owner.chain.tenant
    return Listing(contact, request.number, request.content, owner.is_host, host, tenant)


def _weight(listing: Listing) -> int:
    addresses = "".join(listing.attached_host.addresses) if listing.attached_host else ""
    host_size = max(len(addresses.encode()), _USUAL_HOST_SIZE)
    return _WEIGHT_PER_LISTED_BYTE * (_USUAL_LISTING_SIZE + host_size + len(listing.content))
