"""A set that forgets its members after a time."""

import math
from collections.abc import Hashable
from typing import Generic, TypeVar

import trio

T = TypeVar("T", bound=Hashable)


class ExpiringSet(Generic[T]):
    """A member stays for `lifetime` seconds after it was last added, by Trio's clock.

    The set needs no task: each `add` frees the members that have expired, and also the oldest
    member if the set is at its `capacity`.
    """

    def __init__(self, lifetime: float, capacity: float = math.inf) -> None:
        self._lifetime, self._capacity = lifetime, capacity
        self._added: dict[T, float] = {}  # with the time of each, oldest first

    def __contains__(self, member: T) -> bool:
        return member in self._added and trio.current_time() < self._added[member] + self._lifetime

    def add(self, member: T) -> None:
        added = self._added
        added.pop(member, None)
        while added and ((oldest := next(iter(added))) not in self or len(added) >= self._capacity):
            del added[oldest]
        added[member] = trio.current_time()

    def discard(self, member: T) -> None:
        self._added.pop(member, None)

    def added_within(self, seconds: float) -> list[T]:
        """The members that were added in the last `seconds`, oldest first."""
        since = trio.current_time() - min(seconds, self._lifetime)
        return [member for member, time in self._added.items() if time > since]
