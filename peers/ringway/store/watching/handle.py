"""A watch, as a program holds it."""

import math
from collections.abc import Awaitable, Callable, Iterator
from types import TracebackType
from typing import Generic, Self

import trio

from ringway.store.client import FoundConsistent
from ringway.store.consistent import HistoryFollower
from ringway.store.entry import Entry
from ringway.store.shard import Found
from ringway.store.typed import V
from ringway.store.watching.cursors import CursorSet
from ringway.table import TableRow
from ringway_overlay.errors import BadInput, Error


class _WatchClosed(BadInput):
    pass


class Watch(Generic[V]):
    """Once its `async with` is entered, the last state of each key that changes arrives. From a
    consistent bucket, every change does, in order.

    `Unavailable` reports a lost shard or majority, or deletions that were missed. Reading can go on
    after it, but not after `HistoryGone`, which is also how the removal of its bucket ends it.
    """

    def __init__(
        self,
        new_source: Callable[[], CursorSet | HistoryFollower],
        new_follower: Callable[[], HistoryFollower],
        entry_of: Callable[[Found | TableRow, int], Entry[V]],
        restarting: Callable[[Callable[[], Awaitable[None]]], Awaitable[None]],
    ) -> None:
        """A new follower takes over from the cursors if the bucket turns out to be consistent.

        `restarting` runs a step again for as long as that meets a removed bucket.
        """
        self._source, self._new_source, self._new_follower = new_source(), new_source, new_follower
        self._entry_of, self._restarting = entry_of, restarting
        self._scope: trio.CancelScope | None = None  # of the source's task, once entered

    async def __aenter__(self) -> Self:
        if self._scope:
            raise BadInput("a watch can be entered only once")
        self._scope = scope = trio.CancelScope()

        async def start() -> None:
            self._source = self._new_source()
            try:
                await self._source.start(scope)
            except FoundConsistent:
                self._source = self._new_follower()
                await self._source.start(scope)

        try:
            await self._restarting(start)
        except BaseException:
            self._end("the watch was never entered")
            raise
        return self

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        assert self._scope, "entered before"
        self._scope.cancel()
        self._end("the watch is closed")

    async def receive(self) -> Entry[V]:
        """The next key that was written or deleted. Cancelling the wait loses nothing."""
        if isinstance(source := await self._source_to_read(), HistoryFollower):
            return self._entry_of(await source.take(), 1)
        found = source.channel.peek_first()
        source.channel.skip(1)
        return self._entry_of(found, source.generation)

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Entry[V]:
        try:
            return await self.receive()
        except _WatchClosed:
            raise StopAsyncIteration from None

    async def _source_to_read(self) -> CursorSet | HistoryFollower:
        """The cursors once they have a key for the reader, or else the follower."""
        if not self._scope:
            raise BadInput("a watch can be read only inside its `async with` block")
        while isinstance(source := self._source, CursorSet):
            try:
                await source.channel.wait_for_key()
                break
            except FoundConsistent:
                if self._source is source:  # unless another reader has seen to it
                    self._source, self._scope = self._new_follower(), trio.CancelScope()
                    self._source.start_with_new_bucket(self._scope)
        return source

    def _end(self, reason: str) -> None:
        source = self._source
        (source.channel if isinstance(source, CursorSet) else source).end(_WatchClosed(reason))


class ReadAhead(Generic[V]):
    """Reads a watch by the batch, for a program on another thread. It is the watch's only reader.

    A consistent bucket's changes are a history, which no session affects, so they leave the watch
    as they are read. Other entries are only shown: they stay in the watch until they are skipped,
    since those that the session overtakes must be read again.
    """

    def __init__(self, watch: Watch[V]) -> None:
        self._watch = watch

    @property
    def now(self) -> float:
        """The session's progress, which any thread may look at."""
        source = self._watch._source
        return source.channel.now if isinstance(source, CursorSet) else 0

    async def read(self, most: int, *, iterating: bool) -> tuple[list[Entry[V] | Error], float]:
        """Some entries, and the last `now` that they suit: infinite, for those of a history."""
        watch, began = self._watch, self.now
        try:
            if isinstance(source := await watch._source_to_read(), HistoryFollower):
                return [watch._entry_of(await source.take(), 1), *self._arrived(source)], math.inf
        except _WatchClosed:
            if iterating:
                raise StopAsyncIteration from None
            raise
        if keys := source.channel.peek(most):
            return self._entries_of(keys, source), self.now
        return self._entries_of([source.channel.peek_first()], source), began

    def skip(self, count: int) -> None:
        """The program has taken so many of the entries that it was shown."""
        if isinstance(source := self._watch._source, CursorSet):
            source.channel.skip(count)

    def _entries_of(self, keys: list[Found], source: CursorSet) -> list[Entry[V] | Error]:
        """A value of the wrong type, or a merge that fails, raises in a read of its own."""
        entries: list[Entry[V] | Error] = []
        try:
            for found in keys:
                entries.append(self._watch._entry_of(found, source.generation))
        except Exception:
            if not entries:
                source.channel.skip(1)
                raise
        return entries

    def _arrived(self, source: HistoryFollower) -> Iterator[Entry[V] | Error]:
        while True:
            try:
                yield self._watch._entry_of(source.take_nowait(), 1)
            except trio.WouldBlock:
                return
            except Error as error:
                yield error
