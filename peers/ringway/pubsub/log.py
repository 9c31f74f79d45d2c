"""A publisher's bounded log of recent events. Pure.

The log numbers events, and lets a subscription that is found late receive what it missed. Memory is
counted as weight: an event's packed size plus `RECORD_OVERHEAD`. A record's offset is the weight of
all records before it, so the weight between two records is a subtraction.
"""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Sequence
from itertools import accumulate, count
from operator import attrgetter
from typing import Any, NamedTuple

import msgspec

from ringway.pubsub.protocol import Gap, Published
from ringway.pubsub.seqs import SeqSet
from ringway_overlay.packing import pack, unpack

CAPACITY = 16 << 20  # the weight at which the log is full, and publishing waits
RECORD_OVERHEAD = 200  # roughly the bytes that Python spends to keep a record

SEQ, ITEM = attrgetter("seq"), attrgetter("item")
_TIME, _OFFSET = attrgetter("time"), attrgetter("offset")


class EventRecord(msgspec.Struct, frozen=True, gc=False):
    """A packed event, or a gap in its place. The log and all backlogs share one record."""

    seq: int
    time: float
    offset: int  # the weight of all records before it
    item: bytes  # packed once, for all subscribers
    slow_timeout: float = 0.0  # how long a slow subscriber may keep it in a full log
    gap: Gap | None = None  # set if the record is a gap, and not an event

    @classmethod
    def of_gap(cls, gap: Gap, offset: int = 0) -> "EventRecord":
        return cls(gap.seq, -math.inf, offset, pack(gap), gap=gap)

    def decode(self) -> Published:
        return unpack(self.item, Published)

    def passes(self, test: Callable[[str, dict[str, Any]], bool]) -> bool:
        """Apply a test of subject and attributes, such as a selector's or a permission's."""
        event = self.decode()
        return test(event.subject, event.attributes)


class RecordBatch(NamedTuple):
    """Events that entered the log together, stored in columns so that `map` reads them quickly."""

    records: list[EventRecord]
    subjects: Sequence[str]
    attributes: Sequence[dict[str, Any]]


def weight_of(records: Sequence[EventRecord]) -> int:
    return sum([len(record.item) for record in records]) + len(records) * RECORD_OVERHEAD


class EventLog:
    """The records in order of seq, time and offset. Only `trim` drops any, from the old end."""

    def __init__(self) -> None:
        self.last_seq = 0
        self.skipped = 0  # how many seqs were used up with no event
        self.end = 0  # the offset of the next record
        self.room = CAPACITY
        self.full = False
        self.stored_only = SeqSet()  # events that were waited for as "stored"
        self.forgotten = EventRecord(0, -math.inf, 0, b"")  # the newest record dropped
        self._records: list[EventRecord] = []

    @property
    def low_water(self) -> int:
        """The offset to trim a full log to. This frees an eighth, so that trimming is rare."""
        return self.end - CAPACITY * 7 // 8

    def append(self, item: bytes, time: float, slow_timeout: float) -> EventRecord:
        self.last_seq += 1
        record = EventRecord(self.last_seq, time, self.end, item, slow_timeout)
        self._records.append(record)
        self.end += len(item) + RECORD_OVERHEAD
        self._measure()
        return record

    def extend(
        self, items: Sequence[bytes], times: Iterable[float], timeouts: Iterable[float]
    ) -> list[EventRecord]:
        """Append items that were packed with the next seqs."""
        weights = [len(item) + RECORD_OVERHEAD for item in items]
        offsets = list(accumulate(weights, initial=self.end))
        records = list(map(EventRecord, count(self.last_seq + 1), times, offsets, items, timeouts))
        self._records += records
        self.last_seq += len(records)
        self.end = offsets[-1]
        self._measure()
        return records

    def skip(self, count: int) -> None:
        self.last_seq += count
        self.skipped += count

    def trim(self, *, below_offset: float, before: float) -> None:
        records = self._records
        old = bisect_left(records, before, key=_TIME)
        if dropped := bisect_left(records, below_offset, hi=old, key=_OFFSET):
            self.forgotten = msgspec.structs.replace(records[dropped - 1], item=b"")
            del records[:dropped]
            self._measure()

    def tail(self, *, after: int, since: float) -> list[EventRecord]:
        """The records that come after a seq, and were also published at or after a time."""
        start = bisect_right(self._records, after, key=SEQ)
        return self._records[bisect_left(self._records, since, start, key=_TIME) :]

    def has_all(self, *, after: int, since: float) -> bool:
        """Whether the log still has the whole `tail` for these arguments."""
        return self.forgotten.seq <= after or self.forgotten.time < since

    def _measure(self) -> None:
        self.room = CAPACITY - (self.end - self._records[0].offset if self._records else 0)
        self.full = self.room <= 0
