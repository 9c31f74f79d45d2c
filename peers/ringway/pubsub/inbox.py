"""The bounded queue between a subscription's feeds and the program that reads it."""

from collections import deque
from collections.abc import Iterable

import trio

from ringway.pubsub.events import Event, Missed
from ringway_overlay.errors import Error
from ringway_overlay.world import Signal

CAPACITY = 4 << 20
EVENT_OVERHEAD = 400  # roughly what Python spends on an event and its dict

_YIELD_EVERY = 64


class Inbox:
    def __init__(self) -> None:
        self.taken = 0
        self.drained = Signal()
        self._items: deque[Event | Missed] = deque()
        self._weights: deque[tuple[int, int]] = deque()  # `taken` at a batch's end, and its weight
        self._weight = 0
        self._error: Error | None = None
        self._arrived = Signal()

    @property
    def full(self) -> bool:
        while self._weights and self._weights[0][0] <= self.taken:
            self._weight -= self._weights.popleft()[1]
        return self._weight >= CAPACITY

    def add(self, items: Iterable[Event | Missed], weight: int) -> None:
        self._items.extend(items)
        self._weights.append((self.taken + len(self._items), weight))
        self._weight += weight
        self._arrived.notify()

    def end(self, error: Error) -> None:
        """Raise this to readers, once they have taken all that came before."""
        self._error = self._error or error
        self._arrived.notify()

    async def take(self) -> Event:
        if self.taken % _YIELD_EVERY:
            await trio.lowlevel.checkpoint_if_cancelled()
        else:
            await trio.lowlevel.checkpoint()
        while not self._items:
            if self._error:
                raise self._error
            await self._arrived.wait()
        item = self._items.popleft()
        self.taken += 1
        if self._weights and self._weights[0][0] == self.taken:
            self.drained.notify()
        if isinstance(item, Missed):
            raise item
        return item

    async def take_all(self) -> list[Event]:
        """Every event that is waiting, up to a `Missed`, which the next call raises."""
        await trio.lowlevel.checkpoint()
        events, items = [await self.take()], self._items
        while items and isinstance(event := items[0], Event):
            events.append(event)
            items.popleft()
        self.taken += len(events) - 1
        self.drained.notify()
        return events
