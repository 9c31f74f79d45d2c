"""A peer's publishing: one log and one order for all of its advertisements."""

import math
from typing import Any

import trio

from ringway.content import Selector, check_subject
from ringway.directory import Directory, places_for
from ringway.pubsub.audience import Audience
from ringway.pubsub.events import Attributes, Data, as_received, encode
from ringway.pubsub.feed import Feed
from ringway.pubsub.log import Log
from ringway.pubsub.offering import Offering
from ringway.pubsub.protocol import ADVERTISEMENTS, ATTACH, PUB, SUB, Attach, Interest
from ringway.pubsub.rights import Permission
from ringway_overlay import codec
from ringway_overlay.access import Chain
from ringway_overlay.errors import BadInput, Error, Unavailable
from ringway_overlay.link import Calls, Closed, Contact, Remote
from ringway_overlay.routing import Router

_HISTORY = 60.0  # seconds for which events are kept, room allowing, for a subscriber that returns
_YIELD_EVERY = 64
_POLL = 0.25


class Publisher:
    def __init__(
        self,
        calls: Calls,
        router: Router,
        directory: Directory,
        chain: Chain,
        nursery: trio.Nursery,
    ) -> None:
        self.permission = Permission.of(chain, PUB)
        self.log = Log()
        self.audience = Audience(calls, self.log, nursery)
        self._router = router
        self._directory = directory
        self._offerings: list[Offering] = []
        self._flushed = 0  # the last seq that a flush has accounted for
        self._waiting = trio.Lock()  # one task at a time waits for room, and they keep their order
        self._closed = False
        calls.serve(ATTACH, self._on_attach)

    def advertise(self, selector: Selector) -> Offering:
        self.permission.require_pattern(selector.pattern)
        places, content = places_for(selector.pattern.head), codec.encode(Interest.of(selector))
        lease = self._directory.lease(
            ADVERTISEMENTS, places, content, lambda: self._review(offering)
        )
        offering = Offering(selector, lease, trio.current_time())
        self._offerings.append(offering)
        return offering

    def withdraw(self, offering: Offering) -> None:
        offering.withdrawn = True
        self._tidy()

    def check(self, subject: str, attributes: Attributes | None) -> dict[str, Any]:
        """Refuse an event that may not be published, or return its attributes as they travel."""
        check_subject(subject)
        received = as_received(attributes)
        if not self.permission.unlimited:
            self.permission.require_event(subject, received)
        return received

    async def publish(
        self, offering: Offering, subject: str, attributes: dict[str, Any], data: Data
    ) -> None:
        """Publish a checked event that an advertisement covers. If cancelled, it was not."""
        log = self.log
        if log.last_seq % _YIELD_EVERY:
            await trio.lowlevel.checkpoint_if_cancelled()
        else:
            await trio.lowlevel.checkpoint()
        if log.full:
            await self._wait_for_room()
        self._check_open()
        if offering.refusal:
            raise offering.refusal
        if offering.withdrawn:
            raise BadInput("the advertisement's `async with` block has ended")
        item = encode(log.last_seq + 1, subject, attributes, data)
        record = log.append(item, trio.current_time())
        offering.note(record)
        self.audience.offer(record, subject, attributes)

    async def flush(self) -> None:
        await trio.lowlevel.checkpoint()
        seq, began = self.log.last_seq, trio.current_time()
        if seq <= self._flushed:
            return
        self._check_open()
        while self._in_doubt() or self.audience.awaits(seq, began):
            await self._wait_for_change(began)
        self.audience.raise_for_losses(seq)
        self._flushed = max(self._flushed, seq)

    async def finish(self) -> None:
        """Flush for the last time, and tell any subscriber that is left behind."""
        try:
            await self.flush()
        except Error:
            await self.audience.say_farewell()
            raise

    def close(self) -> None:
        self._closed = True
        self.audience.changed.notify()

    async def _wait_for_room(self) -> None:
        began = trio.current_time()
        async with self._waiting:
            while True:
                self.audience.trim(below_offset=self.log.low_water, before=self._doubtful_from())
                if not self.log.full:
                    return
                paused = trio.current_time()
                await self._wait_for_change(began)
                self.audience.skip_laggards(trio.current_time() - paused)

    async def _wait_for_change(self, waiting_since: float) -> None:
        """Raise where waiting is no use."""
        self._check_open()
        if self._router.cut_off:
            raise Unavailable("this host has lost contact with all the others")
        for offering in self._in_doubt():
            offering.lease.check(waiting_since)
        await self.audience.changed.wait_at_most(_POLL)

    def _check_open(self) -> None:
        if self._closed:
            raise Closed()

    def _in_doubt(self) -> list[Offering]:
        return [each for each in self._offerings if each.in_doubt]

    def _doubtful_from(self) -> float:
        """The time from which events may be owed to subscribers that have not been found yet."""
        return min((each.known_until for each in self._in_doubt()), default=math.inf)

    def _overlapping(self, selector: Selector) -> list[Offering]:
        return [each for each in self._offerings if each.selector.may_overlap(selector)]

    def _review(self, offering: Offering) -> None:
        """Act on a round of an advertisement's lease."""
        lease = offering.lease
        for key, listing in lease.matches.items():
            if key not in self.audience:
                selector = codec.decode(listing.content, Interest).selector()
                self._feed(listing.owner, listing.number, selector, offering.known_until)
        offering.refusal = lease.refusal
        if lease.settled:
            offering.known_until = lease.as_of
        self._tidy()

    async def _on_attach(self, subscriber: Remote, request: Attach) -> None:
        """Answer once the feed is open: a subscription that is entered then has an exact start."""
        selector, key = request.interest.selector(), (subscriber.id, request.subscription)
        Permission.of(subscriber.chain, SUB).require_pattern(selector.pattern)
        if key not in self.audience:
            self._feed(subscriber.contact, request.subscription, selector, math.inf)
        await self.audience.wait_until_attached(key)

    def _feed(self, subscriber: Contact, number: int, selector: Selector, since: float) -> None:
        if offerings := self._overlapping(selector):
            # Earlier events were published under advertisements that are no concern of its.
            starts = (each.first_seq - 1 for each in offerings if each.first_seq)
            after = min(starts, default=self.log.last_seq)
            self.audience.add(subscriber, number, selector, after=after, since=since)

    def _tidy(self) -> None:
        for offering in list(self._offerings):
            if offering.withdrawn and not self._is_needed(offering):
                offering.lease.close()
                self._offerings.remove(offering)
        self.audience.prune(self._is_gone)
        self.audience.trim(before=min(self._doubtful_from(), trio.current_time() - _HISTORY))

    def _is_needed(self, offering: Offering) -> bool:
        """To find who is owed its events, or to tell whether one who is owed some still lives."""
        behind = (feed for feed in self.audience if feed.backlog or feed.dropped)
        return offering.in_doubt or any(self._overlapping(f.selector) == [offering] for f in behind)

    def _is_gone(self, feed: Feed) -> bool:
        """A feed that works needs no lease. One that does not is kept while it may have one."""
        leases = [each.lease for each in self._overlapping(feed.selector)]
        if feed.attached:
            return not leases
        return not any(
            each.lists(feed.key) or each.as_of <= feed.created or not each.settled
            for each in leases
        )
