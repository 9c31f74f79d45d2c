"""A publisher's bounded log of recent events, and each subscription's place in it. Pure."""

import math
from collections import deque
from collections.abc import Callable, Iterator
from typing import NamedTuple

from ringway.pubsub.protocol import Gap, Published
from ringway_overlay import codec

CAPACITY = 16 << 20
RECORD_OVERHEAD = 200  # roughly what Python spends to keep one


class Record(NamedTuple):
    seq: int
    time: float
    offset: int  # the weight of all records before it
    item: bytes  # encoded once, for all subscribers

    def decode(self) -> Published:
        return codec.decode(self.item, Published)


class Log:
    def __init__(self) -> None:
        self.last_seq = 0
        self.end = 0  # the offset of the next record
        self.forgotten: Record = Record(0, -math.inf, 0, b"")  # the newest that was dropped
        self._records: deque[Record] = deque()

    @property
    def full(self) -> bool:
        return bool(self._records) and self.end - self._records[0].offset >= CAPACITY

    def append(self, item: bytes, now: float) -> Record:
        self.last_seq += 1
        record = Record(self.last_seq, now, self.end, item)
        self._records.append(record)
        self.end += len(item) + RECORD_OVERHEAD
        return record

    def trim(self, *, below_offset: float = math.inf, before: float = math.inf) -> None:
        records, last = self._records, None
        while records and records[0].offset < below_offset and records[0].time < before:
            last = records.popleft()
        if last:
            self.forgotten = last._replace(item=b"")

    def newer(self, time: float, seq: int = 0) -> Iterator[Record]:
        """The records from a time on, and after a seq: newest first."""
        for record in reversed(self._records):
            if record.time < time or record.seq <= seq:
                return
            yield record


class Backlog:
    """The events that one subscription is owed."""

    def __init__(self) -> None:
        self.queued: deque[Record] = deque()
        self.acknowledged = 0  # the last seq
        self._gap: Gap | None = None  # goes before all that is queued
        self._sent: deque[tuple[Record, int | None]] = deque()  # with the events it stands for
        self._resend = 0  # how many of the newest of those went on a feed that broke

    @property
    def oldest_seq(self) -> float:
        """Of all that is unacknowledged."""
        if self._sent:
            return self._sent[0][0].seq
        return self._gap.seq if self._gap else self.queued[0].seq if self.queued else math.inf

    @property
    def needs_offset(self) -> float:
        """From where on the log must be kept."""
        return self.queued[0].offset if self.queued else math.inf

    @property
    def ready(self) -> bool:
        return bool(self.queued or self._gap or self._resend)

    def owed(self) -> int | None:
        """How many events are unacknowledged, if that is known."""
        counts = [count for _, count in self._sent] + [self._gap.count if self._gap else 0]
        return None if None in counts else sum(filter(None, counts)) + len(self.queued)

    def take(self, size: int) -> list[bytes]:
        """The items of the next batch, of about this many bytes."""
        items = []
        while self._resend and size > 0:
            items.append(self._sent[-self._resend][0].item)
            self._resend -= 1
            size -= len(items[-1])
        if self._gap and size > 0:
            items.append(codec.encode(self._gap))
            self._sent.append((Record(self._gap.seq, 0, 0, items[-1]), self._gap.count))
            self._gap = None
        while self.queued and len(self.queued[0].item) <= (size if items else math.inf):
            record = self.queued.popleft()
            self._sent.append((record, 1))
            items.append(record.item)
            size -= len(record.item)
        return items

    def acknowledge(self, seq: int) -> int:
        """Return how many items that settles."""
        self.acknowledged = max(self.acknowledged, seq)
        before = len(self._sent)
        while len(self._sent) > self._resend and self._sent[0][0].seq <= seq:
            self._sent.popleft()
        return before - len(self._sent)

    def resume(self, received: int) -> int:
        """Start over on a new feed. Return how many items had arrived on the old one."""
        self._resend = 0
        settled = self.acknowledge(received)
        self._resend = len(self._sent)
        return settled

    def rebuild(
        self, log: Log, since: float, received: int, wants: Callable[[Record], bool]
    ) -> None:
        """Owe exactly the wanted events from a time on, now that the subscriber has named it."""
        self.queued = deque(reversed([each for each in log.newer(since, received) if wants(each)]))
        self.acknowledged = received
        if log.forgotten.time < since or log.forgotten.seq <= received:
            self._gap = None
        else:
            self._gap = Gap(log.forgotten.seq, None)

    def drop_through(self, seq: int) -> int:
        """Give up what the log has forgotten. Return how many events that is."""
        dropped = 0
        while self.queued and self.queued[0].seq <= seq:
            last = self.queued.popleft().seq
            dropped += 1
        if dropped:
            before = self._gap.count if self._gap else 0
            self._gap = Gap(last, None if before is None else before + dropped)
        return dropped
