"""A host's part in the directory: keeping leases, and matching them with the other side's."""

import dataclasses
import functools
from collections import defaultdict
from collections.abc import Callable
from typing import Any, Generic, TypeVar

import trio

from ringway.directory.protocol import (
    COPIES,
    LIFETIME,
    SETTLING,
    Find,
    Holding,
    Inspect,
    Inventory,
    Listing,
    Register,
    Registered,
    Side,
    Sighting,
    SoughtSide,
    Standing,
    Withdraw,
    key_of,
)
from ringway.directory.rents import Rent, Rents, content_weight, reading_cost
from ringway.directory.shelf import Entry, Shelf
from ringway_overlay.access import Chain, Trust
from ringway_overlay.errors import TooLarge
from ringway_overlay.identity import Id
from ringway_overlay.link import Calls, Remote
from ringway_overlay.routing import HostRouter

T = TypeVar("T")

_COST_PER_TEST, _COST_PER_TESTED_BYTE, _LONGEST_TESTED = 2e-6, 0.03e-6, 1024
_COST_PER_HOLDING = 5e-6
_COST_PER_LEASE = 200e-6
# A match is a feed, and only the first few are likely to be this host's to open or to relay.
_COST_PER_MATCH, _MOST_MATCHES = 100e-6, 5

# Far more than a listing's memory, so that a tenant's leases make at most 2 MiB of a reply.
_WEIGHT_PER_LISTED_BYTE = 32
_USUAL_PATRON, _USUAL_REST = 32, 128  # bytes


@dataclasses.dataclass(frozen=True)
class Terms(Generic[T]):
    """What a service's leases mean."""

    admit: Callable[[str, Chain, bytes], T]  # reads content, unless the chain lacks the right to it
    meet: Callable[[T, T], bool]
    weigh: Callable[[T], int] = lambda _: 0  # what it takes of a share, beyond its length


class Holder:
    """Each service brings its own sides. A tenant has one share for all of them."""

    def __init__(self, calls: Calls, router: HostRouter, trust: Trust) -> None:
        self._calls = calls
        self._budgets = calls.budgets
        self._rents = Rents()
        self._router = router
        self._trust = trust
        self._terms: dict[Side, Terms[Any]] = {}
        self._shelves: dict[tuple[Side | None, int], Shelf[Any]] = defaultdict(
            lambda: Shelf(router.random.getrandbits(48), self._rents)
        )
        calls.on_left.append(self._withdraw_all)

    def keep_pair(self, one: Side, other: Side, terms: Terms[T]) -> None:
        self._keep(one, other, terms)
        self._keep(other, one, terms)

    def keep_sought(self, side: SoughtSide, terms: Terms[T]) -> None:
        self._keep(side, None, terms)  # whose shelves stay empty
        self._calls.serve(side.find, functools.partial(self._find, side))

    @property
    def leases(self) -> int:
        return sum(len(self._shelf(side, place)) for side, place in self._shelves)

    def _keep(self, side: Side, other: Side | None, terms: Terms[T]) -> None:
        self._terms[side] = terms
        self._calls.serve(side.register, functools.partial(self._register, side, other))
        self._calls.serve(side.withdraw, functools.partial(self._withdraw, side))
        self._calls.serve(side.inspect, functools.partial(self._inspect, side))

    def _register(
        self, side: Side, other: Side | None, owner: Remote, request: Register
    ) -> Registered:
        ours, theirs = self._shelf(side, request.place), self._shelf(other, request.place)
        listing, tenant = _listing(owner, request), owner.chain.tenant
        before = ours.get(listing.key)
        if before and before.listing.content != listing.content:
            before = None
        if before and before.owner is owner:  # a renewal over the same link: the same rights
            meaning, rent = before.meaning, before.rent
            if rent and listing != before.listing:
                listing, rent = self._amend(before, rent, listing)
        else:
            meaning, rent = self._accept(side, owner, listing, before)
        expires = trio.current_time() + LIFETIME
        stored_at = before.stored_at if before else ours.version
        ours.put(Entry(listing, meaning, owner, expires, rent, theirs.version, stored_at))
        # A change is paid for by its maker, and not by those who then read of it in the journal.
        passes = 2 if not before else (listing != before.listing) + (request.seen != before.told)
        cost = _COST_PER_TEST + _COST_PER_TESTED_BYTE * min(len(listing.content), _LONGEST_TESTED)
        self._budgets.spend(tenant, passes * len(theirs) * cost)
        update = theirs.read(request.seen, functools.partial(self._terms[side].meet, meaning))
        if not before:
            self._budgets.spend(tenant, min(len(update.listings), _MOST_MATCHES) * _COST_PER_MATCH)
        return Registered(self._standing(request.place), update, stored_at)

    def _accept(
        self, side: Side, owner: Remote, listing: Listing, before: Entry[T] | None
    ) -> tuple[T, Rent | None]:
        """A new lease waits while its tenant is out of time, which leaves that for renewals."""
        content, tenant, terms = listing.content, owner.chain.tenant, self._terms[side]
        if not tenant:
            return terms.admit(side.right, owner.chain, content), None
        if not before:
            self._budgets.require(tenant)
            self._budgets.spend(tenant, _COST_PER_LEASE)
        if not self._rents.has(tenant, content):
            self._budgets.spend(tenant, reading_cost(len(content)))
        meaning = terms.admit(side.right, owner.chain, content)
        shared = content_weight(len(content)) + terms.weigh(meaning)
        rent = Rent(tenant, content, shared, _weight(listing))
        if not (before and before.rent == rent) and not self._has_room_for(rent):
            raise TooLarge(
                "this ticket's leases have filled their share of a directory holder: "
                "use fewer subscriptions, advertisements and services, or shorter filters"
            )
        return meaning, rent

    def _amend(self, before: Entry[T], rent: Rent, listing: Listing) -> tuple[Listing, Rent]:
        """A new patron is noted only if it can be paid for. The lease is renewed anyway."""
        amended = dataclasses.replace(rent, own=_weight(listing))
        fits = amended.own <= rent.own or self._rents.fits(amended)
        if fits and self._budgets.has_time(rent.tenant):
            return listing, amended
        return before.listing, rent

    def _has_room_for(self, rent: Rent) -> bool:
        if not self._rents.fits(rent):
            for shelf in self._shelves.values():
                shelf.expire(trio.current_time())
        return self._rents.fits(rent)

    def _find(self, side: SoughtSide, seeker: Remote, request: Find) -> Sighting:
        terms, shelf = self._terms[side], self._shelf(side, request.place)
        wanted = terms.admit(side.find.right, seeker.chain, request.content)
        self._budgets.spend(seeker.chain.tenant, len(shelf) * _COST_PER_TEST)
        listings = [entry.listing for entry in shelf if terms.meet(wanted, entry.meaning)]
        lost = [] if listings else self._lost_rivals(request.place)
        return Sighting(self._standing(request.place), listings, lost)

    def _lost_rivals(self, place: int) -> list[Id]:
        rivals = self._router.neighbourhood.rivals(key_of(place), COPIES, LIFETIME)
        return [rival for rival in rivals if self._router.is_dead(rival)]

    def _inspect(self, side: Side, caller: Remote, request: Inspect) -> Inventory:
        shelf = self._shelf(side, request.place)
        self._budgets.spend(caller.chain.tenant, len(shelf) * _COST_PER_HOLDING)
        holdings = [Holding(entry.listing, entry.owner.chain.name) for entry in shelf]
        return Inventory(self._standing(request.place), holdings)

    def _withdraw(self, side: Side, owner: Remote, request: Withdraw) -> None:
        self._shelf(side, request.place).remove((owner.id, request.number))

    def _withdraw_all(self, owner: Remote) -> None:
        for shelf in self._shelves.values():
            shelf.remove_all(owner)

    def _shelf(self, side: Side | None, place: int) -> Shelf[Any]:
        shelf = self._shelves[side, place]
        shelf.expire(trio.current_time())
        return shelf

    def _standing(self, place: int) -> Standing:
        router, trust = self._router, self._trust
        rivals = router.neighbourhood.rivals(key_of(place), COPIES, SETTLING)
        veteran = router.serving_since is not None and (
            trio.current_time() > max(router.serving_since, trust.admits_clients_from) + SETTLING
        )
        amnesiac, shut = router.resumed and not veteran, not trust.admits_clients
        return Standing(rivals, veteran, amnesiac, router.cut_off, shut, router.reunions.under_way)


def _listing(owner: Remote, request: Register) -> Listing:
    patron = None
    if not owner.is_host and request.patron and request.patron.id != owner.id:
        patron = request.patron.plain()
    number, content = request.number, request.content
    return Listing(
        owner.contact.plain(), number, content, owner.is_host, patron, owner.chain.tenant
    )


def _weight(listing: Listing) -> int:
    patron = len("".join(listing.patron.addresses).encode()) if listing.patron else 0
    size = _USUAL_REST + max(patron, _USUAL_PATRON) + len(listing.content)
    return _WEIGHT_PER_LISTED_BYTE * size
