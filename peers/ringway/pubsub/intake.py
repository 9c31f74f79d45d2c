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
from ringway.pubsub.inbox import EVENT_OVERHEAD, Inbox
from ringway.pubsub.protocol import PUB, Accept, Batch, Farewell, Gap
from ringway.pubsub.rights import Permission
from ringway_overlay import codec
from ringway_overlay.errors import Error, Malformed
from ringway_overlay.identity import Id
from ringway_overlay.link import Remote, Stream

_MAX_SOURCES = 10_000  # publishers that are remembered though they have no feed
_PROGRESS_PERIOD = 1.0
_TIME_TO_RETURN = 2 * LIFETIME


@dataclass(slots=True)
class _Source:
    """One run of one publisher."""

    id: Id
    received: int = 0  # the last seq
    feeds: int = 0
    doubt_until: float = math.inf  # unless it has a feed by then, it left while we were away


class Intake:
    def __init__(self, selector: Selector, inbox: Inbox) -> None:
        self.entered = math.inf  # when the subscription's promise began to hold
        self.accepted = 0
        self._selector = selector
        self._inbox = inbox
        self._sources: dict[bytes, _Source] = {}  # by incarnation
        self._scopes: dict[trio.CancelScope, None] = {}

    async def run_feed(self, stream: Stream) -> None:
        source = self._source(stream.remote)
        source.feeds += 1
        source.doubt_until = math.inf
        scope = trio.CancelScope()
        self._scopes[scope] = None
        try:
            with scope:
                age = max(trio.current_time() - self.entered, 0.0)
                stream.send_nowait(codec.encode(Accept(source.received, age)))
                while True:
                    await self._wait_for_room(stream, source)
                    message = await stream.receive_bytes()
                    self._accept(stream.remote, source, codec.decode(message, Batch), len(message))
                    await stream.send(codec.encode(source.received))
        except trio.EndOfChannel:
            pass
        finally:
            source.feeds -= 1
            del self._scopes[scope]

    def close(self, error: Error) -> None:
        self._inbox.end(error)
        for scope in self._scopes:
            scope.cancel()

    def on_farewell(self, publisher: Remote, farewell: Farewell) -> None:
        source = self._source(publisher)
        count = farewell.count if source.received == farewell.acknowledged else None
        source.received = 2**62  # whatever is still on its way counts as missed
        self._inbox.add([Missed(publisher.id, count)], EVENT_OVERHEAD)

    def on_left(self, publisher: Remote) -> None:
        source = self._sources.get(publisher.incarnation)
        if source and source.doubt_until == math.inf:
            del self._sources[publisher.incarnation]

    def on_lapse(self) -> None:
        """Our lease ran out, so any publisher may have taken us for dead and gone on."""
        for source in self._sources.values():
            source.doubt_until = trio.current_time() + _TIME_TO_RETURN

    def settle_doubts(self) -> None:
        now = trio.current_time()
        for source in self._sources.values():
            if source.doubt_until <= now:
                source.doubt_until = math.inf
                if not source.feeds:
                    self._inbox.add([Missed(source.id, None)], EVENT_OVERHEAD)

    def _source(self, publisher: Remote) -> _Source:
        if publisher.incarnation not in self._sources and len(self._sources) >= _MAX_SOURCES:
            idle = (key for key, source in self._sources.items() if not source.feeds)
            self._sources.pop(next(idle, b""), None)
        return self._sources.setdefault(publisher.incarnation, _Source(publisher.id))

    async def _wait_for_room(self, stream: Stream, source: _Source) -> None:
        """Meanwhile show that the program is reading, however slowly, so as not to be skipped."""
        inbox = self._inbox
        while inbox.full:
            taken = inbox.taken
            await inbox.drained.wait_at_most(_PROGRESS_PERIOD)
            if inbox.taken > taken and inbox.full:
                await stream.send(codec.encode(source.received))

    def _accept(self, publisher: Remote, source: _Source, batch: Batch, size: int) -> None:
        permission, selector = Permission.of(publisher.chain, PUB), self._selector
        id, sender, received = publisher.id, publisher.chain.name, source.received
        items: list[Event | Missed] = []
        for item in batch:
            if item.seq <= received:
                continue
            received = item.seq
            if isinstance(item, Gap):
                items.append(Missed(id, item.count))
                continue
            check_subject(item.subject)
            if not permission.unlimited:
                permission.require_event(item.subject, item.attributes)
            if not selector.matches(item.subject, item.attributes):
                raise Malformed("the event does not match the subscription")
            items.append(Event(item.subject, item.attributes, item.data, id, sender, received))
        source.received = received
        self.accepted += sum(isinstance(item, Event) for item in items)
        if items:
            self._inbox.add(items, size + EVENT_OVERHEAD * len(items))
