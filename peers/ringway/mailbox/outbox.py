"""A publisher's events that have yet to be stored, and how that is going."""

import bisect
from collections.abc import Callable

import trio

from ringway.pubsub.log import CAPACITY, SEQ, EventRecord, weight_of
from ringway_overlay.errors import Error, Unavailable


class NoRoom(Unavailable):
    """The mailbox is full."""


class DepositBuffer:
    """A bounded queue of the events that are not yet stored in a mailbox."""

    def __init__(self) -> None:
        self.records: list[EventRecord] = []
        self.weight = 0
        self.last_progress = trio.current_time()
        self.trouble: Error | None = None

    @property
    def is_full(self) -> bool:
        return self.weight >= CAPACITY

    def has_any(self, first: int, last: int) -> bool:
        at = bisect.bisect_left(self.records, first, key=SEQ)
        return at < len(self.records) and self.records[at].seq <= last

    def add(self, records: list[EventRecord]) -> None:
        if not self.records:
            self.last_progress = records[0].time
        self.records += records
        self.weight += weight_of(records)

    def advance(self, is_done: Callable[[EventRecord], bool]) -> list[EventRecord]:
        """Note some progress, and take out the events that are done, which are the first ones."""
        count = bisect.bisect_left(self.records, True, key=lambda record: not is_done(record))
        done = self.records[:count]
        del self.records[:count]
        self.last_progress, self.trouble = trio.current_time(), None
        self.weight -= weight_of(done)
        return done

    def keep_only(self, is_kept: Callable[[EventRecord], bool]) -> bool:
        """Return whether any was dropped."""
        before, self.records = len(self.records), list(filter(is_kept, self.records))
        self.weight = weight_of(self.records)
        return len(self.records) < before
