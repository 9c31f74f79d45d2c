"""A publisher's events that have yet to be stored, and how that is going."""

import bisect
from collections.abc import Callable

import trio

from ringway.pubsub.log import CAPACITY, SEQ, EventRecord, weight_of
from ringway_overlay.errors import Error, Unavailable


class NoRoom(Unavailable):
    """The stream or the mailbox is full."""


class DepositBuffer:
    """A bounded queue of events, in order of seq."""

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
        if not (self.records or self.trouble):
            self.note_progress()
        self.records += records
        self.weight += weight_of(records)

    def note_progress(self) -> None:
        self.last_progress, self.trouble = trio.current_time(), None

    def advance(self, through: int) -> list[EventRecord]:
        """Note some progress, and take out the events up to a seq."""
        count = bisect.bisect_right(self.records, through, key=SEQ)
        done = self.records[:count]
        del self.records[:count]
        self.weight -= weight_of(done)
        self.note_progress()
        return done

    def drop(self, is_dropped: Callable[[EventRecord], bool]) -> list[EventRecord]:
        kept, dropped = list[EventRecord](), list[EventRecord]()
        for record in self.records:
            (dropped if is_dropped(record) else kept).append(record)
        self.records, self.weight = kept, weight_of(kept)
        return dropped

    def drop_newest(
        self, is_dropped: Callable[[EventRecord], bool], excess: int
    ) -> list[EventRecord]:
        """Take events from the end, until over that weight is gone or one must stay."""
        dropped, goal = list[EventRecord](), self.weight - excess
        while self.weight >= goal and self.records and is_dropped(self.records[-1]):
            dropped.append(self.records.pop())
            self.weight -= weight_of(dropped[-1:])
        return dropped[::-1]
