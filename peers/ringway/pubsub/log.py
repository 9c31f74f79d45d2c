"""A publisher's bounded log of recent events. Pure."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Sequence
from itertools import accumulate, count, repeat
from operator import add, attrgetter
from typing import Any, NamedTuple

import msgspec

from ringway.pubsub.protocol import Gap, Published
from ringway_overlay.packing import pack, unpack

CAPACITY = 16 << 20
RECORD_OVERHEAD = 200  # roughly what Python spends to keep one

SEQ, ITEM = attrgetter("seq"), attrgetter("item")
_TIME, _OFFSET = attrgetter("time"), attrgetter("offset")


class EventRecord(msgspec.Struct, frozen=True, gc=False):
    seq: int
    time: float
    offset: int  # the weight of all records before it
    item: bytes  # packed once, for all subscribers
    patience: float = 0.0  # with a subscriber that keeps it in a full log
    gap: Gap | None = None  # what it stands for, if not an event

    @classmethod
    def of_gap(cls, gap: Gap, offset: int = 0) -> "EventRecord":
        return cls(gap.seq, -math.inf, offset, pack(gap), gap=gap)

    def decode(self) -> Published:
        return unpack(self.item, Published)


class RecordBatch(NamedTuple):
    """Events that entered the log together. They are in columns, which `map` is quick to read."""

    records: list[EventRecord]
    subjects: Sequence[str]
    attributes: Sequence[dict[str, Any]]


def weight_of(records: Sequence[EventRecord]) -> int:
    return sum(map(len, map(ITEM, records))) + len(records) * RECORD_OVERHEAD


class EventLog:
    def __init__(self) -> None:
        self.last_seq = 0
        self.skipped = 0  # seqs that no event has
        self.end = 0  # the offset of the next record
        self.room = CAPACITY
        self.full = False
        self.forgotten = EventRecord(0, -math.inf, 0, b"")  # the newest that was dropped
        self._records: list[EventRecord] = []

    @property
    def low_water(self) -> int:
        """The offset to trim a full log to: an eighth of it, so that trimming is rare."""
        return self.end - CAPACITY * 7 // 8

    def append(self, item: bytes, time: float, patience: float) -> EventRecord:
        self.last_seq += 1
        self._records.append(record := EventRecord(self.last_seq, time, self.end, item, patience))
        self.end += len(item) + RECORD_OVERHEAD
        self._measure()
        return record

    def extend(
        self, items: Sequence[bytes], times: Iterable[float], patience: Iterable[float]
    ) -> list[EventRecord]:
        """The items are packed with the next seqs."""
        weights = map(add, map(len, items), repeat(RECORD_OVERHEAD))
        offsets = list(accumulate(weights, initial=self.end))
        records = list(map(EventRecord, count(self.last_seq + 1), times, offsets, items, patience))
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
        """The records that are both after a seq and from a time on."""
        start = bisect_right(self._records, after, key=SEQ)
        return self._records[bisect_left(self._records, since, start, key=_TIME) :]

    def has_all(self, *, after: int, since: float) -> bool:
        """Whether nothing of that tail has been forgotten."""
        return self.forgotten.seq <= after or self.forgotten.time < since

    def _measure(self) -> None:
        self.room = CAPACITY - (self.end - self._records[0].offset if self._records else 0)
        self.full = self.room <= 0
