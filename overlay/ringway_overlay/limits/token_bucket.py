"""A limit on a rate. Pure."""


class TokenBucket:
    """A token bucket that can go into debt, since a cost may be known only afterwards."""

    __slots__ = ("_burst", "_level", "_rate", "_time")

    def __init__(self, rate: float, burst: float, now: float) -> None:
        self._rate = rate
        self._level = self._burst = burst
        self._time = now

    def level(self, now: float) -> float:
        return min(self._burst, self._level + self._rate * (now - self._time))

    def is_full(self, now: float) -> bool:
        return self.level(now) == self._burst

    def spend(self, amount: float, now: float) -> None:
        self._level, self._time = self.level(now) - amount, now

    def take(self, now: float) -> bool:
        """Spend one token, if that makes no debt."""
        if has_one := self.level(now) >= 1:
            self.spend(1, now)
        return has_one
