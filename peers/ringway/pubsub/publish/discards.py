"""Warning of the queued events that a publisher gives up on."""

import logging
import math
from collections import Counter

import trio

_WARNING_INTERVAL = 10.0  # seconds, as a subscriber that stays slow loses events all the time

_log = logging.getLogger("ringway")


class Discards:
    """The first is reported at once. Those that follow it closely are added up, by their reason."""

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
