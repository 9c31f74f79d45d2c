"""The subscriber's end of feeds: each publisher's events once, in order, and checked.

A publisher may be a client, so nothing is accepted on its word: an event must be within its
rights, and must match the subscription. A relay is a host, and has checked the rights itself.
"""

import math
from collections import defaultdict
from dataclasses import dataclass

import trio

from ringway.content import Selector, check_subject
from ringway.directory import LEASE_TTL
from ringway.permissions import Permission
from ringway.pubsub.events import UNKNOWN, Event, Missed
from ringway.pubsub.hooks import RetainedSnapshot
from ringway.pubsub.protocol import (
    LAST_SEQ,
    RECEIPT_PERIOD,
    Accept,
    Batch,
    Farewell,
    Gap,
    Origin,
    Published,
    Receipt,
    publisher_has_gone,
)
from ringway.pubsub.subscribe.queue import VALUE_OVERHEAD, SubscriptionQueue
from ringway.pubsub.validation import read_for_program
from ringway_overlay import codec
from ringway_overlay.access import GrantId
from ringway_overlay.errors import Error, Malformed
from ringway_overlay.identity import Id
from ringway_overlay.limits import Busy
from ringway_overlay.rpc import Stream

_MAX_PUBLISHERS = 10_000  # publishers that are remembered though they have no feed
_CUTOFF_DETECTION_TIME = 2 * LEASE_TTL  # that we are cut off, after the first link has failed
_RECONNECT_TIMEOUT = 2 * LEASE_TTL
_DEPARTED_RETENTION = 60.0

_Incarnation = tuple[Id, bytes]


@dataclass(slots=True)
class _PublisherState:
    """One run of one publisher."""

    origin: Origin
    tenant: GrantId | None  # None also for one that first came through a relay
    received: int = 0  # the last seq
    accounted: int = 0  # events that were received, or counted as missed
    feed: trio.CancelScope | None = None
    owed_receipt: Stream | None = None  # where the program may leave before it has been sent
    broke_at: float | None = None  # when its last feed ended, unless that was in good order
    doubt_until: float | None = None  # unless it has a feed by then, it left while we were away


class Receiver:
    def __init__(self, selector: Selector, queue: SubscriptionQueue) -> None:
        self.called = -math.inf
        self.entered: float | None = None  # when the subscription's promise began to hold
        self.accepted = 0
        self.queue = queue
        self.pattern = selector.pattern
        self._selector = selector
        self._publishers: dict[_Incarnation, _PublisherState] = {}
        self._superseded: dict[_Incarnation, dict[str, int]] = {}
        self._departed: dict[
            _Incarnation, float
        ] = {}  # and when: a relay may still repeat their events

    def start_with(self, snapshot: RetainedSnapshot) -> None:
        self._superseded = snapshot.superseded
        self.queue.start_with(snapshot.events)

    async def run_stream(self, stream: Stream, origin: Origin, permission: Permission) -> None:
        """Read until the feed ends, or another from the same publisher takes its place."""
        source = self._source(origin, stream.remote.chain.tenant)
        if source.feed:
            source.feed.cancel()
        source.feed, source.doubt_until = (scope := trio.CancelScope()), None
        finished = False
        try:
            with scope:
                await self._read(stream, source, permission)
        except trio.EndOfChannel:
            finished = True
        finally:
            if source.owed_receipt is stream:
                source.owed_receipt = None
            if source.feed is not scope:
                stream.interrupt()
            else:
                in_good_order = finished or publisher_has_gone(stream, origin)
                source.feed, source.broke_at = None, None if in_good_order else trio.current_time()

    def close(self, error: Error) -> None:
        self.queue.end(error)
        for source in self._publishers.values():
            if (stream := source.owed_receipt) and not stream.error:
                stream.send_nowait(codec.encode(Receipt(source.received)))
            if source.feed:
                source.feed.cancel()

    def on_farewell(self, origin: Origin, tenant: GrantId | None, farewell: Farewell) -> None:
        if origin.run not in self._publishers:
            self._require_room()
        source = self._source(origin, tenant)
        if source.received == LAST_SEQ:
            return
        source.received = LAST_SEQ  # whatever is still on its way counts as missed
        count = None if farewell.total is None else farewell.total - source.accounted
        if count is None or count > 0:
            self.queue.add([Missed(origin.id, count)])

    def on_left(self, origin: Origin) -> None:
        source = self._publishers.get(origin.run)
        if source and (source.feed or source.broke_at is None):
            self._departed[origin.run] = trio.current_time()

    def on_lapse(self, last_stored: float) -> None:
        """Our lease ran out, so a publisher may have come and gone without finding us.

        Any publisher that we had may have taken us for dead, and is named if it does not return.
        """
        if self.entered is not None:
            self.queue.add([Missed(UNKNOWN, None)])
        for source in self._publishers.values():
            broke_at = -math.inf if source.broke_at is None else source.broke_at
            recent = (
                source.feed or source.doubt_until or broke_at > last_stored - _CUTOFF_DETECTION_TIME
            )
            if recent and source.origin.run not in self._departed:
                source.doubt_until = trio.current_time() + _RECONNECT_TIMEOUT

    def settle_doubts(self) -> None:
        now = trio.current_time()
        for source in self._publishers.values():
            if source.doubt_until and source.doubt_until <= now:
                source.doubt_until = None
                if not source.feed and source.broke_at and source.received < LAST_SEQ:
                    self.queue.add([Missed(source.origin.id, None)])
        for run in [
            run for run, left in self._departed.items() if left < now - _DEPARTED_RETENTION
        ]:
            if run not in self._publishers or not self._publishers[run].feed:
                self._publishers.pop(run, None)
                del self._departed[run]

    def _source(self, origin: Origin, tenant: GrantId | None) -> _PublisherState:
        if origin.run not in self._publishers and len(self._publishers) >= _MAX_PUBLISHERS:
            self._forget_sources()
        source = self._publishers.setdefault(origin.run, _PublisherState(origin, tenant))
        source.origin = origin
        return source

    def _forget_sources(self) -> None:
        """The oldest of the tenant that has most: many at once, since finding them takes a scan."""
        idle: dict[GrantId | None, list[_Incarnation]] = defaultdict(list)
        for run, source in self._publishers.items():
            if not source.feed:
                idle[source.tenant].append(run)
        most = max(idle.values(), key=len, default=[])
        for run in most[: 1 + len(most) // 8]:
            del self._publishers[run]

    def _require_room(self) -> None:
        """The sender keeps what is refused, and sends it again."""
        if self.queue.overflowing:
            raise Busy("the subscription has too many unread events")

    async def _read(self, stream: Stream, source: _PublisherState, permission: Permission) -> None:
        queue = self.queue
        await trio.lowlevel.checkpoint_if_cancelled()
        stream.send_nowait(codec.encode(self._acceptance(source)))
        while True:
            taken, stalled = queue.taken, False
            if await queue.wait_for_room(RECEIPT_PERIOD):
                message = await stream.receive_bytes()
                await trio.lowlevel.checkpoint_if_cancelled()  # a newer feed was told our position
                self._require_room()
                batch, values = read_for_program(message, stream.charge_for)
                self._accept(permission, source, batch, len(message) + values * VALUE_OVERHEAD)
                del message, batch  # rather than hold them until the next one comes
                if stream.has_message and not queue.full:
                    continue  # one receipt will do for both
                await self._let_the_reader_run(stream, source)
            else:  # show that we are alive, and whether the program is reading, however slowly
                stalled = queue.taken == taken
            await stream.send(codec.encode(Receipt(source.received, queue.full, stalled)))
            source.owed_receipt = None

    def _acceptance(self, source: _PublisherState) -> Accept:
        age, entering = None, 0.0
        if self.entered is not None:
            age, entering = trio.current_time() - self.entered, self.entered - self.called
        return Accept(source.received, source.accounted, age, self.queue.full, entering)

    async def _let_the_reader_run(self, stream: Stream, source: _PublisherState) -> None:
        """Sending a receipt first would add an eighth to the latency of a lone event."""
        source.owed_receipt = stream
        if self.queue.unread == 1:
            for _ in range(2):  # tasks that wake together run in any order
                await trio.lowlevel.checkpoint()

    def _accept(
        self, permission: Permission, source: _PublisherState, batch: Batch, size: int
    ) -> None:
        """Take all of a batch that is new, or raise and take nothing."""
        id, name, received = source.origin.id, source.origin.name, source.received
        items: list[Event | Missed] = []
        gaps = missed = 0
        is_picky, subject = self._selector.filter or not permission.unlimited, None
        for item in batch:
            if item.seq <= received:
                continue
            received = item.seq
            if isinstance(item, Gap):
                items.append(Missed(id, item.count))
                gaps, missed = gaps + 1, missed + (item.count or 0)
                continue
            if is_picky or item.subject != subject:  # or else the last event speaks for this one
                self._check(permission, item)
                subject = item.subject
            items.append(Event(subject, item.attributes, item.data, id, name, received))
        events = len(items) - gaps
        source.received = received
        source.accounted += events + missed
        self.accepted += events
        if superseded := self._superseded.get(source.origin.run):
            items = [
                e for e in items if isinstance(e, Missed) or e.seq > superseded.get(e.subject, 0)
            ]
        if items:
            self.queue.add(items, size)

    def _check(self, permission: Permission, event: Published) -> None:
        check_subject(event.subject)
        if not permission.unlimited:
            permission.require_event(event.subject, event.attributes)
        if not self._selector.matches(event.subject, event.attributes):
            raise Malformed("the event does not match the subscription")
