"""Warnings about the queued events that a publisher discards."""

import logging
import math
from collections import Counter

import trio

_WARNING_INTERVAL = 10.0  # seconds between warnings: a slow subscriber loses events all the time

_log = logging.getLogger("ringway")


class Discards:
    """Logs the first discard at once. Discards that follow closely are summed by their reason."""

    def __init__(self) -> None:
        self.is_silent = False  # in a simulated crash, since a real one could not warn
        self._unreported = Counter[str]()
        self._next_warning = -math.inf

    def add(self, count: int, reason: str) -> None:
        if count:
            self._unreported[reason] += count
            self.report_if_due()

    def report_if_due(self) -> None:
        if self._unreported and trio.current_time() >= self._next_warning:
            self.report()

    def report(self) -> None:
        unreported, self._unreported = self._unreported, Counter()
        self._next_warning = trio.current_time() + _WARNING_INTERVAL
        for reason, count in () if self.is_silent else unreported.items():
            noun = "event" if count == 1 else "events"
            _log.warning("discarded %s queued %s: %s", f"{count:,}", noun, reason)
