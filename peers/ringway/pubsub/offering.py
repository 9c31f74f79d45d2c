"""A publisher's advertisements, through which it finds its audience."""

import math
from dataclasses import dataclass

import trio

from ringway.content import Selector
from ringway.directory import Directory, Lease, Rent, places_for
from ringway.permissions import Permission
from ringway.pubsub import tariff
from ringway.pubsub.audience import Audience
from ringway.pubsub.log import Log
from ringway.pubsub.member import Member
from ringway.pubsub.protocol import ADVERTISEMENTS, ATTACH, SUB, Attach, Interest
from ringway_overlay import codec
from ringway_overlay.errors import Denied, Error
from ringway_overlay.link import Busy, Calls, Contact, Quota, Remote

_HISTORY = 60.0  # seconds for which events are kept, room allowing, for a subscriber that returns

MAX_ATTACHING = 256  # calls of one tenant that wait for their feeds


@dataclass(eq=False)
class Offering:
    selector: Selector
    lease: Lease
    patience: float  # of its events, with a subscriber that is behind
    known_until: float  # all subscriptions from before this time have been found
    first_seq: int | None = None  # of the events published under it
    last_published: float = -math.inf
    refusal: Error | None = None  # by the directory, in the last round
    withdrawn: bool = False  # its lease lasts for as long as its events need it
    is_stored: bool = False  # in the directory, where no round has refused it since

    @property
    def in_doubt(self) -> bool:
        """Whether its events may be owed to a subscription that has not been found yet."""
        return self.last_published >= self.known_until and not self.lease.settled

    async def wait_until_stored(self) -> None:
        await self.lease.wait_until_stored()
        self.is_stored = True

    def note(self, first_seq: int, last_time: float) -> None:
        self.first_seq = self.first_seq or first_seq
        self.last_published = last_time


class Offerings:
    def __init__(self, calls: Calls, directory: Directory, audience: Audience, log: Log) -> None:
        self._directory = directory
        self._audience = audience
        self._log = log
        self._budgets = calls.budgets
        self._rents = audience.node.sender.rents
        self._attaching = Quota(MAX_ATTACHING, 4 * MAX_ATTACHING)
        self._offerings: list[Offering] = []
        calls.serve(ATTACH, self._on_attach)

    def add(self, selector: Selector, patience: float) -> Offering:
        places, content = places_for(selector.pattern.head), codec.encode(Interest.of(selector))
        lease = self._directory.lease(
            ADVERTISEMENTS, places, content, lambda: self._review(offering)
        )
        offering = Offering(selector, lease, patience, trio.current_time())
        self._offerings.append(offering)
        return offering

    def withdraw(self, offering: Offering) -> None:
        offering.withdrawn = True
        self._tidy()

    def renew(self, permission: Permission) -> bool:
        """Go on under another capability. Return whether somebody's events are lost by that.

        An advertisement that it does not allow leaves its events to those parts of it that it does.
        """
        for offering in list(self._offerings):
            offering.refusal = None
            offering.lease.forget_refusal()
            try:
                permission.require_pattern(pattern := offering.selector.pattern)
            except Denied as denial:
                offering.refusal = denial
                offering.lease.close()
                self._offerings.remove(offering)
                for part in permission.parts_of(pattern):
                    heir = self.add(Selector.parse(part.text, offering.selector.where), 0)
                    heir.known_until, heir.first_seq = offering.known_until, offering.first_seq
                    heir.last_published, heir.withdrawn = offering.last_published, True
        behind = (m for o in self._audience.table.outlets if o.backlog for m in o.members)
        is_lossy = not all(self._overlapping(member.selector) for member in behind)
        self._audience.dismiss(lambda member: not self._overlapping(member.selector))
        return is_lossy

    def in_doubt(self) -> list[Offering]:
        return [each for each in self._offerings if each.in_doubt]

    def doubtful_from(self) -> float:
        """The time from which events may be owed to subscribers that have not been found yet."""
        return min((each.known_until for each in self.in_doubt()), default=math.inf)

    def _overlapping(self, selector: Selector) -> list[Offering]:
        return [each for each in self._offerings if each.selector.may_overlap(selector)]

    def _review(self, offering: Offering) -> None:
        """Act on a round of an advertisement's lease.

        A subscription that the directory lists has been promised its events, so it is admitted
        even past its tenant's share. The directory has a share of its own.
        """
        lease, over_share = offering.lease, set()
        for key, listing in lease.news.items():
            if not listing:
                continue
            if key not in self._audience:
                interest, tenant = codec.decode(listing.content, Interest), listing.tenant
                selector = interest.selector()
                rent = tariff.member_rent(tenant, interest, selector) if tenant else None
                if rent and not self._rents.fits(rent):
                    over_share.add(rent.tenant)
                self._admit(listing.owner, listing.number, selector, rent, offering.known_until)
            self._audience.follow(key, listing.owner)
            self._audience.name_host(key, listing.host)
        if over_share:
            self._audience.shed(over_share, self._is_gone)
        self._audience.balance()
        offering.refusal = lease.refusal
        offering.is_stored &= not lease.refusal
        if lease.settled:
            offering.known_until = lease.as_of
        self._tidy()

    async def _on_attach(self, subscriber: Remote, request: Attach) -> None:
        """Answer once the feed is open: a subscription that is entered then has an exact start."""
        tenant, budgets = subscriber.chain.tenant, self._budgets
        if tenant:
            if not self._attaching.allows(tenant, 1):
                raise Busy("too many of this ticket's subscriptions are being attached at once")
            budgets.require(tenant)
            cost = tariff.member_cost(self._rents, tenant, request.interest)
            balancing = 2 * len(self._audience.table.feeds) * tariff.COST_PER_OUTLET
            budgets.spend(tenant, cost + balancing)
        selector, key = request.interest.selector(), (subscriber.id, request.subscription)
        Permission.shown(subscriber.chain, SUB, budgets).require_pattern(selector.pattern)
        if key not in self._audience:
            rent = tariff.member_rent(tenant, request.interest, selector) if tenant else None
            if rent and not self._rents.fits(rent):  # it waits until the directory has listed it
                raise Busy("this ticket's subscriptions have their whole share of the publisher")
            self._admit(subscriber.contact, request.subscription, selector, rent, math.inf)
            host = subscriber.contact if subscriber.is_host else request.patron
            self._audience.name_host(key, host and host.plain())
            self._audience.balance()
        with self._attaching.counting(tenant):
            await self._audience.wait_until_attached(key)
        self._audience.balance()  # if the directory was first to name it, it was kept apart

    def _admit(
        self, subscriber: Contact, number: int, selector: Selector, rent: Rent | None, since: float
    ) -> None:
        if offerings := self._overlapping(selector):
            last_seq, last_time = self._log.last_seq, max(o.last_published for o in offerings)
            # Earlier events were published under advertisements that are no concern of its.
            earliest = min((o.first_seq - 1 for o in offerings if o.first_seq), default=last_seq)
            member = Member(subscriber, number, selector, last_seq, last_time, earliest=earliest)
            member.rent, member.admitted = rent, trio.current_time()
            self._audience.add(member, since=since)

    def _tidy(self) -> None:
        for offering in list(self._offerings):
            if offering.withdrawn and not self._is_needed(offering):
                offering.lease.close()
                self._offerings.remove(offering)
                self._audience.dismiss(lambda member: not self._overlapping(member.selector))
        self._audience.prune(self._is_gone)
        self._audience.trim(before=min(self.doubtful_from(), trio.current_time() - _HISTORY))

    def _is_needed(self, offering: Offering) -> bool:
        """To find who is owed its events, or to tell whether one who is owed some still lives."""
        outlets = self._audience.table.outlets
        behind = (m for o in outlets for m in o.members if o.backlog or m.unreported != 0)
        return offering.in_doubt or any(self._overlapping(m.selector) == [offering] for m in behind)

    def _is_gone(self, member: Member, since: float) -> bool:
        """Whether the directory, asked since then, is sure that it has no lease."""
        leases = (each.lease for each in self._overlapping(member.selector))
        return not any(
            each.lists(member.key) or each.as_of <= since or not each.settled for each in leases
        )
