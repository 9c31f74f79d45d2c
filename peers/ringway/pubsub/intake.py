"""The subscriber's end of feeds: each publisher's events once, in order, and checked.

A publisher may be a client, so nothing is accepted on its word: an event must be within its
rights, and must match the subscription.
"""

import math
from dataclasses import dataclass

import trio

from ringway.content import Selector, check_subject
from ringway.directory import LIFETIME
from ringway.pubsub.events import Event, Missed
from ringway.pubsub.inbox import Inbox
from ringway.pubsub.protocol import (
    LAST_SEQ,
    PUB,
    RECEIPT_PERIOD,
    Accept,
    Batch,
    Farewell,
    Gap,
    Receipt,
)
from ringway.pubsub.rights import Permission
from ringway_overlay import codec
from ringway_overlay.errors import Error, Malformed
from ringway_overlay.identity import Id
from ringway_overlay.link import Abandoned, Left, Remote, Stream

_MAX_SOURCES = 10_000  # publishers that are remembered though they have no feed
_TIME_TO_NOTICE = 2 * LIFETIME  # that we are cut off, after the first link has failed
_TIME_TO_RETURN = 2 * LIFETIME


@dataclass(slots=True)
class _Source:
    """One run of one publisher."""

    id: Id
    received: int = 0  # the last seq
    accounted: int = 0  # events that were received, or counted as missed
    feeds: int = 0
    broke_at: float | None = None  # when its last feed ended, unless that was in good order
    doubt_until: float | None = None  # unless it has a feed by then, it left while we were away


class Intake:
    def __init__(self, selector: Selector, inbox: Inbox) -> None:
        self.entered: float | None = None  # when the subscription's promise began to hold
        self.accepted = 0
        self._selector = selector
        self._inbox = inbox
        self._sources: dict[bytes, _Source] = {}  # by incarnation
        self._scopes: dict[trio.CancelScope, None] = {}

    async def run_feed(self, stream: Stream) -> None:
        source = self._source(stream.remote)
        source.feeds += 1
        source.doubt_until = None
        scope, finished = trio.CancelScope(), False
        self._scopes[scope] = None
        try:
            with scope:
                await self._read(stream, source)
        except trio.EndOfChannel:
            finished = True
        finally:
            in_good_order = finished or isinstance(stream.error, Abandoned | Left)
            source.feeds -= 1
            source.broke_at = None if in_good_order else trio.current_time()
            del self._scopes[scope]

    def close(self, error: Error) -> None:
        self._inbox.end(error)
        for scope in self._scopes:
            scope.cancel()

    def on_farewell(self, publisher: Remote, farewell: Farewell) -> None:
        source = self._source(publisher)
        if source.received == LAST_SEQ:
            return
        source.received = LAST_SEQ  # whatever is still on its way counts as missed
        count = None if farewell.total is None else farewell.total - source.accounted
        if count is None or count > 0:
            self._inbox.add([Missed(publisher.id, count)])

    def on_left(self, publisher: Remote) -> None:
        source = self._sources.get(publisher.incarnation)
        if source and (source.feeds or source.broke_at is None):
            del self._sources[publisher.incarnation]

    def on_lapse(self, last_stored: float) -> None:
        """Our lease ran out, so any publisher that we had may have taken us for dead."""
        for source in self._sources.values():
            broke_at = -math.inf if source.broke_at is None else source.broke_at
            if source.feeds or source.doubt_until or broke_at > last_stored - _TIME_TO_NOTICE:
                source.doubt_until = trio.current_time() + _TIME_TO_RETURN

    def settle_doubts(self) -> None:
        now = trio.current_time()
        for source in self._sources.values():
            if source.doubt_until and source.doubt_until <= now:
                source.doubt_until = None
                if not source.feeds and source.broke_at and source.received < LAST_SEQ:
                    self._inbox.add([Missed(source.id, None)])

    def _source(self, publisher: Remote) -> _Source:
        if publisher.incarnation not in self._sources and len(self._sources) >= _MAX_SOURCES:
            idle = (key for key, source in self._sources.items() if not source.feeds)
            self._sources.pop(next(idle, b""), None)
        return self._sources.setdefault(publisher.incarnation, _Source(publisher.id))

    async def _read(self, stream: Stream, source: _Source) -> None:
        inbox = self._inbox
        age = None if self.entered is None else trio.current_time() - self.entered
        stream.send_nowait(codec.encode(Accept(source.received, source.accounted, age)))
        while True:
            taken = inbox.taken
            if await inbox.wait_for_room(RECEIPT_PERIOD):
                message = await stream.receive_bytes()
                self._accept(stream.remote, source, codec.decode(message, Batch), len(message))
                receipt = Receipt(source.received)
            else:  # show that we are alive, and whether the program is reading, however slowly
                receipt = Receipt(source.received, stalled=inbox.taken == taken)
            await stream.send(codec.encode(receipt))

    def _accept(self, publisher: Remote, source: _Source, batch: Batch, size: int) -> None:
        """Take all of a batch that is new, or raise and take nothing."""
        permission, selector = Permission.of(publisher.chain, PUB), self._selector
        id, sender, received = publisher.id, publisher.chain.name, source.received
        items: list[Event | Missed] = []
        events = missed = 0
        for item in batch:
            if item.seq <= received:
                continue
            received = item.seq
            if isinstance(item, Gap):
                items.append(Missed(id, item.count))
                missed += item.count or 0
                continue
            check_subject(item.subject)
            if not permission.unlimited:
                permission.require_event(item.subject, item.attributes)
            if not selector.matches(item.subject, item.attributes):
                raise Malformed("the event does not match the subscription")
            items.append(Event(item.subject, item.attributes, item.data, id, sender, received))
            events += 1
        source.received = received
        source.accounted += events + missed
        self.accepted += events
        if items:
            self._inbox.add(items, size)
