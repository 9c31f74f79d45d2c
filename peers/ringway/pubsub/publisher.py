"""A peer's publishing: one log and one order for all of its advertisements."""

import math
from dataclasses import dataclass
from typing import Any

import trio

from ringway.content import Selector, check_subject
from ringway.directory import Directory, Lease, places_for
from ringway.pubsub.audience import Audience
from ringway.pubsub.events import MAX_ATTRIBUTES, MAX_DATA, Attributes, Data, as_received
from ringway.pubsub.feed import Feed
from ringway.pubsub.log import Log
from ringway.pubsub.protocol import ADVERTISEMENTS, ATTACH, PUB, SUB, Attach, Interest, Published
from ringway.pubsub.rights import Permission
from ringway_overlay import codec
from ringway_overlay.access import Chain
from ringway_overlay.errors import BadInput, TooLarge, Unavailable
from ringway_overlay.link import Calls, Remote
from ringway_overlay.routing import Router

_HISTORY = 60.0  # seconds for which events are kept, room allowing, for a subscriber that returns
_YIELD_EVERY = 64
_POLL = 0.25


@dataclass(eq=False)
class Offering:
    """An advertisement, as the publisher keeps it."""

    selector: Selector
    lease: Lease
    known_until: float  # all subscriptions from before this time have been found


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
        offering.lease.close()
        self._offerings.remove(offering)
        self.audience.prune(self._is_gone)

    def check(self, subject: str, attributes: Attributes | None) -> dict[str, Any]:
        """Refuse an event that may not be published, or return its attributes as they travel."""
        check_subject(subject)
        received = as_received(attributes)
        if not self.permission.unlimited:
            self.permission.require_event(subject, received)
        return received

    async def publish(self, subject: str, attributes: dict[str, Any], data: Data) -> None:
        """Publish a checked event that an advertisement covers. If cancelled, it was not."""
        log = self.log
        if log.last_seq % _YIELD_EVERY:
            await trio.lowlevel.checkpoint_if_cancelled()
        else:
            await trio.lowlevel.checkpoint()
        if log.full:
            await self._wait_for_room()
        if self._closed:
            raise Unavailable("this peer is closed")
        item = _encode(Published(log.last_seq + 1, subject, attributes, _as_bytes(data)))
        self.audience.offer(log.append(item, trio.current_time()), subject, attributes)

    async def flush(self) -> None:
        await trio.lowlevel.checkpoint()
        seq = self.log.last_seq
        if seq <= self._flushed:
            return
        while self._unsettled() or self.audience.awaits(seq):
            self._check_network()
            await self.audience.changed.wait_at_most(_POLL)
        self._check_network()
        self.audience.raise_for_losses(seq)
        self._flushed = max(self._flushed, seq)

    async def finish(self) -> None:
        """Flush for the last time, and tell any subscriber that is left behind."""
        try:
            await self.flush()
        except Unavailable:
            await self.audience.say_farewell()
            raise

    def close(self) -> None:
        self._closed = True
        self.audience.changed.notify()

    async def _wait_for_room(self) -> None:
        async with self._waiting:
            while True:
                self.audience.trim(before=self._unknown_from(), make_room=True)
                if not self.log.full:
                    return
                self._check_network()
                began = trio.current_time()
                await self.audience.changed.wait_at_most(_POLL)
                self.audience.account_for_wait(trio.current_time() - began)

    def _unsettled(self) -> list[Offering]:
        return [each for each in self._offerings if not each.lease.settled]

    def _unknown_from(self) -> float:
        """The time from which events may be owed to subscribers that have not been found yet."""
        return min((each.known_until for each in self._unsettled()), default=math.inf)

    def _check_network(self) -> None:
        if self._closed:
            raise Unavailable("this peer is closed")
        if self._router.cut_off:
            raise Unavailable("this host has lost contact with all the others")
        for offering in self._unsettled():
            offering.lease.check()

    def _review(self, offering: Offering) -> None:
        """Act on a round of an advertisement's lease."""
        lease = offering.lease
        for key, listing in lease.matches.items():
            if key not in self.audience:
                selector = codec.decode(listing.content, Interest).selector()
                self.audience.add(listing.owner, listing.number, selector, offering.known_until)
        if lease.settled and not self._router.cut_off:
            offering.known_until = lease.as_of
        self.audience.prune(self._is_gone)
        self.audience.trim(before=min(self._unknown_from(), trio.current_time() - _HISTORY))

    def _is_gone(self, feed: Feed) -> bool:
        """A feed that works needs no lease. One that does not is kept while it has one."""
        leases = [o.lease for o in self._offerings if o.selector.may_overlap(feed.selector)]
        if feed.attached and not feed.ended:
            return not leases
        return not any(
            each.lists(feed.key) or each.as_of <= feed.created or not each.settled
            for each in leases
        )

    def _on_attach(self, subscriber: Remote, request: Attach) -> None:
        selector = request.interest.selector()
        Permission.of(subscriber.chain, SUB).require_pattern(selector.pattern)
        wanted = any(each.selector.may_overlap(selector) for each in self._offerings)
        if wanted and (subscriber.id, request.subscription) not in self.audience:
            self.audience.add(subscriber.contact, request.subscription, selector, math.inf)


def _as_bytes(data: Data) -> bytes:
    if not isinstance(data, bytes | bytearray | memoryview):
        raise BadInput(f"an event's data is bytes, not {type(data).__name__}")
    if len(data := bytes(data)) > MAX_DATA:
        raise TooLarge(f"an event's data is at most {MAX_DATA:,} bytes, not {len(data):,}")
    return data


def _encode(event: Published) -> bytes:
    try:
        item = codec.encode(event)
    except UnicodeError as error:
        raise BadInput(f"bad attribute: {error}") from None
    if len(item) - len(event.data) > MAX_ATTRIBUTES:
        raise TooLarge(f"an event's subject and attributes are at most {MAX_ATTRIBUTES:,} bytes")
    return item
