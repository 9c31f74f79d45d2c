"""The bounded queue between a subscription's streams and the program that reads it."""

from collections import deque
from collections.abc import Callable, Sequence
from itertools import chain, islice, repeat
from operator import indexOf
from typing import cast

import trio

from ringway.pubsub.events import Event, Missed
from ringway_overlay.errors import Error, afresh
from ringway_overlay.identity import Id
from ringway_overlay.tasks import Signal, YieldBudget

CAPACITY = 4 << 20  # the weight of unread events at which streams must wait
OVERFLOW = 64 << 20  # each stream may add a batch past the capacity, but together only this much

# Roughly what Python spends on an event, and on each value in its attributes.
_EVENT_OVERHEAD = 300
VALUE_OVERHEAD = 100
_TIME_SLICE = 0.001  # seconds between yields: a peer's links must not wait for its many readers
_YIELD_CHECK_EVERY = YieldBudget.LAP


class SubscriptionQueue:
    """Unread events, with a `Missed` in the place of each loss.

    While the queue is full, receivers stop reading their streams, which is how backpressure reaches
    the publishers. A reader in another thread uses `peek` and `take_until`, so that events count as
    unread until its program has really taken them.
    """

    def __init__(self) -> None:
        self.taken = 0
        self.error: Error | None = None
        self.on_change: Callable[[], None] = lambda: None  # for a reader in another thread
        self._items: deque[Event | Missed] = deque()
        self._batches: deque[tuple[int, int]] = deque()  # each batch's end position and weight
        self._weight = 0
        self._plain_until = 0  # taking an item before this position changes nothing but `taken`
        self._is_paused = False
        self._arrived = Signal()
        self._goals: dict[int, trio.Event] = {}  # each is set when `taken` reaches its key
        self._drained = Signal()
        self._yield_budget = YieldBudget(_TIME_SLICE)

    @property
    def full(self) -> bool:
        return self._weight >= CAPACITY or self._is_paused

    @property
    def overflowing(self) -> bool:
        return self._weight >= CAPACITY + OVERFLOW

    @property
    def unread(self) -> int:
        return len(self._items)

    @property
    def is_awaited(self) -> bool:
        """Whether a publisher is waiting for events to be taken."""
        return self.full or bool(self._goals)

    async def wait_for_room(self, timeout: float) -> bool:
        if self.full:
            with trio.move_on_after(timeout):
                while self.full:
                    await self._drained.wait()
        return not self.full

    async def wait_until_taken(self, publisher: Id, seq: int) -> None:
        """Wait until the publisher's events up to `seq` are read, or the subscription ends."""
        unread = len(self._items)
        for item in reversed(self._items):
            if isinstance(item, Event) and item.publisher == publisher and item.seq <= seq:
                break
            unread -= 1
        if unread and not self.error:
            goal = self._goals.setdefault(self.taken + unread, trio.Event())
            self._plain_until = 0
            self.on_change()
            await goal.wait()

    def add(self, items: Sequence[Event | Missed], size: int = 0) -> None:
        weight = size + _EVENT_OVERHEAD * len(items)
        self._items.extend(items)
        self._batches.append((self.taken + len(self._items), weight))
        self._weight += weight
        self._arrived.notify()
        self.on_change()

    def hold(self) -> None:
        """Make streams wait, as if the queue were full, until `start_with` is called."""
        self._is_paused = True

    def start_with(self, events: Sequence[Event]) -> None:
        """Put retained events first. They have no weight, so live events can flow in behind."""
        self._items.extendleft(reversed(events))
        self._batches = deque((end + len(events), weight) for end, weight in self._batches)
        self._is_paused = False
        self._drained.notify()

    def end(self, error: Error) -> None:
        """Raise `error` to readers, once they have taken all earlier events."""
        self.error = self.error or error
        while self._goals:
            self._goals.popitem()[1].set()
        self._arrived.notify()
        self.on_change()

    def take_nowait(self) -> Event | None:
        """The next event, or None if it is for `take` to wait, yield, raise or wake someone."""
        if self.taken < self._plain_until and type(event := self._items[0]) is Event:
            self.taken += 1
            self._items.popleft()
            return event
        return None

    async def take(self) -> Event:
        if self.taken % _YIELD_CHECK_EVERY:
            await trio.lowlevel.checkpoint_if_cancelled()
        else:
            await self._yield_budget.checkpoint()
        while not self._items:
            if self.error:
                raise afresh(self.error)
            await self._arrived.wait()
        item = self._items.popleft()
        self._count_taken(1)
        if self._batches and not self._goals:
            next_check = self.taken + -self.taken % _YIELD_CHECK_EVERY
            self._plain_until = min(next_check, self._batches[0][0] - 1)
        if isinstance(item, Missed):
            raise item
        return item

    async def take_all(self) -> list[Event]:
        """Every event that is waiting, up to a `Missed`, which the next call raises."""
        await trio.lowlevel.checkpoint()
        first = await self.take()
        count = indexOf(chain(map(type, self._items), [Missed]), Missed)
        return [first, *cast("list[Event]", self.take_until(self.taken + count))]

    def peek(self, start: int) -> list[Event | Missed]:
        """The items from position `start` on, counted from the first ever. They stay unread."""
        count = self.taken + len(self._items) - start
        return list(islice(reversed(self._items), count))[::-1]

    def take_until(self, end: int) -> list[Event | Missed]:
        """Take the items before position `end`, counted from the first ever."""
        items = list(map(deque.popleft, repeat(self._items, end - self.taken)))
        self._count_taken(len(items))
        return items

    def _count_taken(self, count: int) -> None:
        self.taken += count
        if self._goals:
            for goal in range(self.taken - count + 1, self.taken + 1):
                if goal in self._goals:
                    self._goals.pop(goal).set()
        while self._batches and self._batches[0][0] <= self.taken:
            self._weight -= self._batches.popleft()[1]
            self._drained.notify()
