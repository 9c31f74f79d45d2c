"""Shares out the processor time that a peer spends on handshakes, by source address. Pure.

Each second, half of the time goes to any source that has used less than is still left. The other
half is kept for each source's first handshakes, so it takes hundreds of addresses to shut an honest
source out. First handshakes keep their half even when finishing other handshakes has used up the
whole.
"""

import math

BUDGET_WINDOW = 1.0  # seconds, after which all spending is forgotten
# Seconds in a window: for all, for one source, for its first handshakes, for all unproven sources.
TOTAL_TIME, SOURCE_TIME, FIRST_TIME, UNPROVEN_TIME = 0.5, 0.125, 0.0008, 0.05
HELLO_COST, FINISH_COST, COST_PER_BYTE = 0.0002, 0.0001, 0.5e-6  # seconds

Source = str | None  # None for all the addresses that may be forged


class HandshakeLimiter:
    """Decides whether a source may begin or finish a handshake now."""

    __slots__ = ("_ends", "_on_firsts", "_spent", "_total")

    def __init__(self) -> None:
        self._spent: dict[Source, float] = {}
        self._total = self._on_firsts = 0.0
        self._ends = -math.inf

    def may_begin(self, source: Source, now: float) -> bool:
        self._advance(now)
        spent = self._spent.get(source, 0.0)
        if source is None:
            return spent < min(UNPROVEN_TIME, TOTAL_TIME / 2 - self._total)
        if spent < FIRST_TIME and (self._total < TOTAL_TIME or self._on_firsts < TOTAL_TIME / 2):
            return True
        return spent < min(SOURCE_TIME, TOTAL_TIME / 2 - self._total)

    def may_finish(self, source: Source, now: float) -> bool:
        """More lenient than `may_begin`, as the first half of the handshake is paid for."""
        self._advance(now)
        spent = self._spent.get(source, 0.0)
        return spent < max(2 * FIRST_TIME, min(2 * SOURCE_TIME, TOTAL_TIME - self._total))

    def charge_hello(self, source: Source) -> None:
        self.spend(source, HELLO_COST)

    def charge_finish(self, source: Source, size: int) -> None:
        self.spend(source, FINISH_COST + COST_PER_BYTE * size)

    def spend(self, source: Source, seconds: float) -> None:
        spent = self._spent.get(source, 0.0)
        self._spent[source] = spent + seconds
        self._on_firsts += seconds * (spent < FIRST_TIME)
        self._total += seconds

    def _advance(self, now: float) -> None:
        if now >= self._ends:
            self._spent.clear()
            self._total = self._on_firsts = 0.0
            self._ends = now + BUDGET_WINDOW
