"""The two shapes of a bound: an amount that is held, and a rate. Pure."""

import contextlib
from collections.abc import Hashable, Iterator


class Quota:
    """So much for each, and so much for all. Nobody gets more than it leaves for the rest."""

    __slots__ = ("_held", "each", "total", "used")

    def __init__(self, each: float, total: float) -> None:
        self.each, self.total = each, total
        self.used = 0
        self._held: dict[Hashable, int] = {}

    def held_by(self, holder: Hashable) -> int:
        return self._held.get(holder, 0)

    def allows(self, holder: Hashable, more: int, portion: float = 1.0) -> bool:
        """A use that matters less gets only a portion, which keeps room for the others."""
        return self._held.get(holder, 0) + more <= portion * min(self.each, self.total - self.used)

    def add(self, holder: Hashable, amount: int) -> None:
        self.used += amount
        if held := self._held.get(holder, 0) + amount:
            self._held[holder] = held
        else:
            self._held.pop(holder, None)

    @contextlib.contextmanager
    def counting(self, holder: Hashable | None) -> Iterator[None]:
        """One more for the length of the block. None stands for a host, which is not counted."""
        amount = 0 if holder is None else 1
        self.add(holder, amount)
        try:
            yield
        finally:
            self.add(holder, -amount)
