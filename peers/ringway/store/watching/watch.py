"""A watch, as a program holds it."""

from collections.abc import Callable
from types import TracebackType
from typing import Generic, Self

import trio

from ringway.store.entry import Entry
from ringway.store.shard import Found
from ringway.store.typed import V
from ringway.store.watching.feeds import Feeds
from ringway.store.watching.handoff import Handoff
from ringway_overlay.errors import BadInput


class _Closed(BadInput):
    pass


class Watch(Generic[V]):
    """Once its `async with` is entered, the last state of each key that changes arrives.

    `Unavailable` reports a lost shard, or deletions that were missed. Reading can go on after it.
    """

    def __init__(
        self, feeds: Feeds, handoff: Handoff, entry_of: Callable[[Found], Entry[V]]
    ) -> None:
        self._feeds = feeds
        self._handoff = handoff
        self._entry_of = entry_of
        self._scope: trio.CancelScope | None = None

    async def __aenter__(self) -> Self:
        if self._scope:
            raise BadInput("a watch can be entered only once")
        self._scope = trio.CancelScope()
        try:
            await self._feeds.start(self._scope)
        except BaseException:
            self._handoff.end(_Closed("the watch was never entered"))
            raise
        return self

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        assert self._scope, "entered before"
        self._scope.cancel()
        self._handoff.end(_Closed("the watch is closed"))

    async def receive(self) -> Entry[V]:
        """The next key that was written or deleted. Cancelling the wait loses nothing."""
        if not self._scope:
            raise BadInput("a watch can be read only inside its `async with` block")
        return self._entry_of(await self._handoff.take())

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Entry[V]:
        try:
            return await self.receive()
        except _Closed:
            raise StopAsyncIteration from None
