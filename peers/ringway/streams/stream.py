"""A stream, as a program holds it."""

import functools
import math
from collections import deque
from dataclasses import dataclass
from datetime import datetime
from types import TracebackType
from typing import Self

import trio

from ringway.content import Selector, check_name
from ringway.pubsub import Event, Missed
from ringway.pubsub.events import UNKNOWN
from ringway.pubsub.protocol import Interest
from ringway.raft import EPOCH_SPAN
from ringway.streams.client import StreamClient
from ringway.streams.commands import EventPage, ReadEvents, Seek, StreamState
from ringway.streams.definition import STREAM, UNLIMITED, Start, StartPoint, as_datetime
from ringway.streams.group import StreamGroupClient
from ringway_overlay.errors import BadInput
from ringway_overlay.tasks import SingleFlight, YieldBudget, retry

_TIME_SLICE = 0.001  # seconds of reading between yields
_NOT_ENTERED = "a stream can be read only inside its `async with` block"


class StreamEvent(Event, frozen=True, kw_only=True):
    position: int  # from 1, and the same for every reader
    time: datetime  # when it was stored


class EndOfStream(BadInput):
    """The reader has had all that it will get, which ends an iteration."""


class Dropped(Missed):
    """The stream's limits dropped events before the reader came to them."""

    position = 0  # of the last of them

    @classmethod
    def through(cls, position: int, count: int) -> Self:
        """A count that spans a recovery's gap in the positions says nothing."""
        dropped = cls(UNKNOWN, count if count < EPOCH_SPAN / 2 else None)
        dropped.position = position
        return dropped

    def __str__(self) -> str:
        count = {None: "events", 1: "1 event"}.get(self.count) or f"{self.count:,} events"
        return f"the stream dropped {count} unread, for its max_age or max_bytes"


@dataclass(frozen=True)
class StreamStatus:
    name: str
    pattern: str
    where: str | None
    events: int
    bytes: int
    first: int | None  # the positions of the oldest and the newest event that it has
    last: int | None
    max_age: float | None
    max_bytes: int | None
    mailboxes: list[str]  # that are fed from it
    creator: str  # the name on its invitation
    scopes: list[list[str]]  # its creator's `sub:` rights: it takes only what fits one of each list
    suspended: str | None  # how its creator's capability has ended, if it has


class Stream:
    """Inside its `async with`, a reader. `Missed` reports events that were dropped unread."""

    def __init__(
        self, client: StreamClient, name: str, start: Start, selector: Selector, *, follow: bool
    ) -> None:
        self.name = check_name(name)
        self._client, self._start, self._interest = (
            client,
            StartPoint.of(start),
            Interest.of(selector),
        )
        self._follows = follow
        self._group: StreamGroupClient | None = None
        self._has_left = False
        self._next = 0  # the position to read from, which is 0 for the first that there is
        self._end: int | None = None
        self._passed = 0
        self._ahead: deque[StreamEvent | Dropped] = deque()
        self._reading = SingleFlight[None, None](client.context.start)
        self._read_scope = trio.CancelScope()
        self._yield_budget = YieldBudget(_TIME_SLICE)

    @property
    def position(self) -> int:
        """Reading again from one past this repeats nothing, and skips nothing."""
        return self._passed if self._ahead else max(self._passed, self._next - 1)

    async def __aenter__(self) -> Self:
        if self._group:
            raise BadInput("a stream can be entered only once")
        group, state = await self._client.seek(self.name, self._start)
        self._next = state.position
        self._passed = (state.position or state.first or state.end) - 1
        self._end = None if self._follows else state.end
        if not self._next:  # from here on, events that are dropped unread are reported
            await self._read_page(group, state.end)
        self._group = group
        return self

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        self._has_left = True
        self._read_scope.cancel()

    async def receive(self) -> StreamEvent:
        """The next event. Cancelling the wait loses nothing."""
        if self._passed % YieldBudget.LAP:
            await trio.lowlevel.checkpoint_if_cancelled()
        else:
            await self._yield_budget.checkpoint()
        while not self._ahead or self._has_left:
            if not self._group:
                raise BadInput(_NOT_ENTERED)
            if self._has_left or (self._end is not None and self._next >= self._end):
                raise EndOfStream(
                    _NOT_ENTERED if self._has_left else "the stream has no more events"
                )
            await self._reading.join(None, functools.partial(self._read, self._group))
        self._passed = (item := self._ahead.popleft()).position
        if isinstance(item, Dropped):
            raise item
        return item

    async def receive_many(self) -> list[StreamEvent]:
        """At least one event, up to a `Missed`, which the next call raises."""
        await trio.lowlevel.checkpoint()
        events, ahead = [await self.receive()], self._ahead
        while ahead and isinstance(event := ahead[0], StreamEvent):
            events.append(event)
            ahead.popleft()
        self._passed = events[-1].position
        return events

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> StreamEvent:
        try:
            return await self.receive()
        except EndOfStream:
            raise StopAsyncIteration from None

    async def status(self) -> StreamStatus:
        """It need not be entered for this."""
        found = await self._client.find(STREAM, self.name)
        address, limits = found.settings.address, found.settings.limits
        state = await self._client.group(address.ref).request(Seek(StartPoint()), StreamState)
        return StreamStatus(
            self.name,
            address.interest.pattern,
            address.interest.where,
            state.events,
            state.size,
            state.first,
            state.last,
            max_age=None if limits.max_age == math.inf else limits.max_age,
            max_bytes=None if limits.max_bytes == UNLIMITED else limits.max_bytes,
            mailboxes=found.mailboxes,
            creator=found.creator,
            scopes=[list(scopes) for scopes in address.limiting],
            suspended=found.suspension,
        )

    def __repr__(self) -> str:
        return f"<Stream {self.name}>"

    async def _read(self, group: StreamGroupClient) -> None:
        with trio.CancelScope() as self._read_scope:
            read = functools.partial(self._read_page, group, self._end)
            if not self._has_left:
                await (retry(self._client.context.world.random, read) if self._follows else read())

    async def _read_page(self, group: StreamGroupClient, end: int | None) -> None:
        question = ReadEvents(self._next, end, self._interest)
        page = await group.request(question, EventPage, is_wait=end is None)
        page.batches[:] = [each for each in page.batches if each.time >= (self._start.time or 0)]
        contents, ahead = iter(await group.contents(page.batches)), self._ahead
        if page.dropped:
            ahead.append(Dropped.through(self._next + page.dropped - 1, page.dropped))
        for batch in page.batches:
            origin, time = batch.origin, as_datetime(batch.time)
            for position, each in zip(batch.positions, contents, strict=False):
                if each:
                    fields = each.subject, each.attributes, each.data, origin.id, origin.name
                    ahead.append(StreamEvent(*fields, each.seq, position=position, time=time))
                else:
                    ahead.append(Dropped.through(position, 1))
        self._next = page.next or self._next
