"""A watch, as a program holds it."""

from collections.abc import Callable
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
from ringway_overlay.errors import BadInput


class _WatchClosed(BadInput):
    pass


class Watch(Generic[V]):
    """Once its `async with` is entered, the last state of each key that changes arrives. From a
    consistent bucket, every change does, in order.

    `Unavailable` reports a lost shard or majority, or deletions that were missed. Reading can go on
    after it, but not after `HistoryGone`.
    """

    def __init__(
        self,
        cursors: CursorSet | None,
        follower: HistoryFollower | None,
        entry_of: Callable[[Found | TableRow], Entry[V]],
    ) -> None:
        """With both, the follower takes over if the bucket turns out to be consistent."""
        self._cursors, self._follower = cursors, follower
        self._entry_of = entry_of
        self._scope: trio.CancelScope | None = None
        self._following = trio.CancelScope()

    async def __aenter__(self) -> Self:
        if self._scope:
            raise BadInput("a watch can be entered only once")
        self._scope = trio.CancelScope()
        try:
            if self._cursors:
                try:
                    await self._cursors.start(self._scope)
                    return self
                except FoundConsistent as error:
                    self._take_over(error)
            assert self._follower
            await self._follower.start(self._following)
        except BaseException:
            self._end("the watch was never entered")
            raise
        return self

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        assert self._scope, "entered before"
        self._scope.cancel()
        self._following.cancel()
        self._end("the watch is closed")

    async def receive(self) -> Entry[V]:
        """The next key that was written or deleted. Cancelling the wait loses nothing."""
        if not self._scope:
            raise BadInput("a watch can be read only inside its `async with` block")
        if self._cursors:
            try:
                return self._entry_of(await self._cursors.channel.take())
            except FoundConsistent as error:
                if self._cursors:  # unless another reader has seen to it
                    self._take_over(error).start_with_new_bucket(self._following)
        assert self._follower
        return self._entry_of(await self._follower.take())

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Entry[V]:
        try:
            return await self.receive()
        except _WatchClosed:
            raise StopAsyncIteration from None

    def _take_over(self, error: FoundConsistent) -> HistoryFollower:
        if not self._follower:
            raise error
        self._cursors = None
        return self._follower

    def _end(self, reason: str) -> None:
        for source in (self._cursors and self._cursors.channel, self._follower):
            if source:
                source.end(_WatchClosed(reason))
