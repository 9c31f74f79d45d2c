"""Queues in which the peer's thread leaves what has arrived, for the program's threads to take."""

import abc
import contextlib
import enum
import math
import threading
from collections.abc import Sequence
from itertools import compress, count, islice, repeat
from typing import Final, Generic, TypeVar, cast

import trio

from ringway.bridge.portal import CoalescedWakeup, Portal
from ringway.bridge.steps import Latch, Steps
from ringway.locks import Leader, LeaderWatch
from ringway.pubsub import Event, Subscription
from ringway.pubsub.subscribe.subscription import Ended, inbox_of
from ringway.store import Entry, Watch
from ringway.store.typed import V
from ringway.store.watching.handle import ReadAhead
from ringway_overlay.errors import BadInput, Error, Unavailable, afresh

T = TypeVar("T")

_MAX_SHOWN_ENTRIES = 512  # that the peer's thread decodes without a pause


class Nothing(enum.Enum):
    """What an empty queue gives. None will not do, since it is an item of a leader's watch."""

    NOTHING = enum.auto()


NOTHING: Final = Nothing.NOTHING


class IncomingQueue(abc.ABC, Generic[T]):
    """A reader calls `take`, and `refill` for as long as there is nothing. Only `refill` waits.

    Items are put back if Ctrl-C comes before they have been returned.
    """

    least_wait = 0.0  # seconds that it takes to learn whether anything is there

    def __init__(self, portal: Portal) -> None:
        self._portal = portal
        self._items: list[T | Error] = []  # the next is last
        # Each step pops an item, or raises IndexError. Ctrl-C can come between a call of `pop` and
        # the use of its result, but not between an iterator's step and the use of its item.
        self._popping = map(list.pop, repeat(self._items))
        self._on_taken: CoalescedWakeup | None = None

    @abc.abstractmethod
    def refill(self, most: int | None = None, *, iterating: bool = False) -> Steps[None]:
        """At the end, this raises `StopAsyncIteration` if `iterating`, and otherwise an error."""

    def take(self) -> T | Nothing:
        """The next item, if there is one. An error is raised in its place."""
        if self._portal.is_forked:
            return NOTHING
        item: T | Error | Nothing = NOTHING
        try:
            if (item := self._pop()) is NOTHING:
                return NOTHING
            if self._on_taken:
                self._on_taken.notify()
            if not isinstance(item, Error):
                return item
        except BaseException:
            if item is not NOTHING:
                self._items.append(item)
            raise
        raise item

    def take_many(self, most: int | None = None) -> list[T] | Nothing:
        """The items that come before any error, which the next call raises."""
        if self._portal.is_forked:
            return NOTHING
        leading, taken = self._leading(most), list[T | Error]()
        try:
            with contextlib.suppress(IndexError):
                taken += islice(self._popping, len(leading))
            if taken != leading:  # another reader was quicker, so errors may be among them
                events: list[T | Error] = [each for each in taken if not isinstance(each, Error)]
                self._items += [each for each in reversed(taken) if isinstance(each, Error)]
                taken = events
            if taken:
                if self._on_taken:
                    self._on_taken.notify()
                return cast(list[T], taken)
        except BaseException:
            self._items += taken[::-1]
            raise
        return NOTHING if (first := self.take()) is NOTHING else [first]

    def _add(self, news: Sequence[T | Error]) -> None:
        self._items[:0] = news[::-1]

    def _pop(self) -> T | Error | Nothing:
        if self._items:
            try:
                for item in self._popping:
                    return item
            except IndexError:  # another reader was quicker
                pass
        return NOTHING

    def _leading(self, most: int | None) -> list[T | Error]:
        leading = self._items[-(most or 0) :][::-1]
        errors_at = compress(count(), map(isinstance, leading, repeat(Error)))
        return leading[: next(errors_at, None)]


class IncomingEvents(IncomingQueue[Event]):
    """A subscription's events, shown to the program's threads as they arrive.

    An event also stays in the subscription's own queue, unread, until the program has taken it. So
    backpressure and `wait="delivered"` go by what the program has done, and not by what it could
    see.
    """

    def __init__(self, portal: Portal, subscription: Subscription) -> None:
        super().__init__(portal)
        self._subscription = subscription
        self._shown = 0  # items, ever
        self._error: Error | None = None
        self._arrived = Latch()
        self._on_taken: CoalescedWakeup = CoalescedWakeup(portal, self._update)

    def refill(self, most: int | None = None, *, iterating: bool = False) -> Steps[None]:
        self._portal.require_usable()
        inbox_of(self._subscription)
        # In the reverse of the order in which `_update` writes them, so that no news is overlooked.
        arrived, error = self._arrived, self._error
        if self._items:
            return
        if iterating and isinstance(error, Ended):
            raise StopAsyncIteration
        if error:
            raise afresh(error)
        yield arrived

    def connect(self) -> None:
        """On the peer's thread, once the subscription has been entered, or has failed to be."""
        inbox_of(self._subscription).on_change = self._update
        self._update()

    def _update(self) -> None:
        inbox = inbox_of(self._subscription)
        news = inbox.peek(self._shown)
        self._add(news)
        self._shown += len(news)
        if inbox.is_awaited:  # or else the count can wait for the next arrival
            self._on_taken.arm()
        inbox.take_until(self._shown - len(self._items))
        self._error = inbox.error
        if news or inbox.error:
            arrived, self._arrived = self._arrived, Latch()
            arrived.set()


class OnDemandQueue(IncomingQueue[T]):
    """A queue that is filled only while the program asks."""

    least_wait = 0.02

    def __init__(self, portal: Portal) -> None:
        super().__init__(portal)
        self._fetching = trio.Lock()  # or a reader could wait on, beside what another has left

    def refill(self, most: int | None = None, *, iterating: bool = False) -> Steps[None]:
        async def work() -> None:
            async with self._fetching:
                await self._fill(most, iterating)

        return self._portal.run(work)

    def clear(self) -> list[T]:
        return [item for item in self._drain() if not isinstance(item, Error)]

    def _drain(self) -> list[T | Error]:
        """In one step, or a reader could take an item from behind one that has been removed."""
        taken = list[T | Error]()
        with contextlib.suppress(IndexError):
            taken += self._popping
        return taken

    async def _fill(self, most: int | None, iterating: bool) -> None:
        if self._items:
            return
        try:
            news = await self._fetch(most, iterating)
        except Unavailable as error:  # it may be the only word of a loss
            news = [error]
        self._add(news)

    @abc.abstractmethod
    async def _fetch(self, most: int | None, iterating: bool) -> Sequence[T | Error]: ...


class IncomingEntries(OnDemandQueue[Entry[V]]):
    """A watch's entries, which cross in batches.

    No reader may get an entry that is older than what its session had seen when it asked. So a
    batch is checked against the session as it crosses, and serves only readers that asked before
    the session's next step. A later reader has the rest of the batch taken back and checked again.
    A batch is about twice what was taken of the last, so little is decoded in vain.
    """

    def __init__(self, portal: Portal, watch: Watch[V]) -> None:
        super().__init__(portal)
        self.is_open = False
        self._ahead = ReadAhead(watch)
        self._shown: Sequence[Entry[V] | Error] = ()  # the batch, if the watch still has it too
        self._good_until = -math.inf  # the last `now` at which a reader of the items may have asked
        self._served: set[int] = set()  # threads that have just refilled, and so asked in time

    def take(self) -> Entry[V] | Nothing:
        if (thread := threading.get_ident()) in self._served:
            self._served.remove(thread)
        elif self._ahead.now > self._good_until:
            return NOTHING
        return super().take()

    def refill(self, most: int | None = None, *, iterating: bool = False) -> Steps[None]:
        asked_at = self._ahead.now

        def is_served() -> bool:
            return asked_at <= self._good_until and bool(self._items)

        async def work() -> None:
            async with self._fetching:
                if not is_served():
                    await self._fill(min(2 * self._take_back() + 1, _MAX_SHOWN_ENTRIES), iterating)

        yield from self._portal.run(work)
        while not is_served():
            yield from self._portal.run(work)
        self._served.add(threading.get_ident())

    def clear(self) -> list[Entry[V]]:
        self.is_open, self._shown = False, ()
        return super().clear()

    def _take_back(self) -> int:
        """Leave the rest of the batch to the watch, and return how many entries were taken."""
        self._good_until = -math.inf
        left, shown = self._drain(), {id(entry) for entry in self._shown}
        others = [item for item in left if id(item) not in shown]  # put back after Ctrl-C
        self._ahead.skip(taken := len(shown) - len(left) + len(others))
        self._shown = ()
        if others:
            self._good_until = math.inf
            self._add(others)
        return taken

    async def _fetch(self, most: int | None, iterating: bool) -> Sequence[Entry[V] | Error]:
        try:
            batch, self._good_until = await self._ahead.read(most or 1, iterating=iterating)
        except (BadInput, Unavailable) as error:
            if isinstance(error, BadInput) and not self.is_open:
                raise
            # A loss, or a value of the wrong type, which a cancelled reader must not skip.
            batch, self._good_until = [error], math.inf
        if self._good_until < math.inf:
            self._shown = batch
        return batch


class IncomingLeaders(OnDemandQueue[Leader | None]):
    """A leader is fetched only when it is asked for, so that a slow reader gets the latest."""

    def __init__(self, portal: Portal, watch: LeaderWatch) -> None:
        super().__init__(portal)
        self._watch = watch

    async def _fetch(self, most: int | None, iterating: bool) -> list[Leader | None]:
        return [await (anext(self._watch) if iterating else self._watch.receive())]
