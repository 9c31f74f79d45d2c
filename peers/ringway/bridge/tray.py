"""Where the peer's thread leaves what has arrived, for the program's threads to take."""

import abc
import contextlib
from collections.abc import Sequence
from itertools import compress, count, islice, repeat
from typing import Generic, TypeVar, cast

from ringway.bridge.bell import Bell
from ringway.bridge.engine import Engine
from ringway.bridge.steps import Steps
from ringway_overlay.errors import Error

T = TypeVar("T")


class Tray(abc.ABC, Generic[T]):
    """A reader takes, and refills for as long as there is nothing. Only the refill can wait.

    Items are put back if Ctrl-C comes before they have been returned.
    """

    least_wait = 0.0  # seconds that it takes to learn whether anything is there

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._items: list[T | Error] = []  # the next is last
        # Each step pops an item, or raises IndexError. Ctrl-C can come between a call of `pop` and
        # the use of its result, but not between an iterator's step and the use of its item.
        self._popping = map(list.pop, repeat(self._items))
        self._on_taken: Bell | None = None

    @abc.abstractmethod
    def refill(self, most: int | None = None, *, iterating: bool = False) -> Steps[None]:
        """At the end, this raises `StopAsyncIteration` if `iterating`, and otherwise an error."""

    def take(self) -> T | None:
        """The next item, if there is one. An error is raised in its place."""
        if self._engine.is_forked:
            return None
        item = None
        try:
            if (item := self._pop()) is None:
                return None
            if self._on_taken:
                self._on_taken.ring()
            if not isinstance(item, Error):
                return item
        except BaseException:
            if item is not None:
                self._items.append(item)
            raise
        raise item

    def take_many(self, most: int | None = None) -> list[T] | None:
        """Those that come before any error, which the next call raises."""
        if self._engine.is_forked:
            return None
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
                    self._on_taken.ring()
                return cast(list[T], taken)
        except BaseException:
            self._items += taken[::-1]
            raise
        return None if (first := self.take()) is None else [first]

    def _add(self, news: Sequence[T | Error]) -> None:
        self._items[:0] = news[::-1]

    def _pop(self) -> T | Error | None:
        if self._items:
            try:
                for item in self._popping:
                    return item
            except IndexError:  # another reader was quicker
                pass
        return None

    def _leading(self, most: int | None) -> list[T | Error]:
        leading = self._items[-(most or 0) :][::-1]
        errors_at = compress(count(), map(isinstance, leading, repeat(Error)))
        return leading[: next(errors_at, None)]
