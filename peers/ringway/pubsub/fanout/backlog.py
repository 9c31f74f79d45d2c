"""The events that a subscriber or a relay is owed: the send window of one downstream. Pure.

A backlog holds, in order of seq, the records that were sent but not acknowledged, and then those
that are queued. Sent records stay here whatever the log forgets, so they can be sent again if the
stream breaks. Queued records that the log forgets are replaced by a gap.
"""

import itertools
import math
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence

from ringway.content import Index, Selector
from ringway.pubsub.log import RECORD_OVERHEAD, SEQ, EventRecord, weight_of
from ringway.pubsub.protocol import Gap

WINDOW = 2 << 20  # the weight that may be sent and not acknowledged


class Backlog:
    """Sent and queued records. Backlogs merge and divide as recipients move in the tree."""

    def __init__(
        self, queued: Iterable[EventRecord] = (), sent: Iterable[EventRecord] = ()
    ) -> None:
        self.queued = list(queued)
        self.accounted: int | None = None  # acknowledged events, as themselves or in a gap
        self._sent = list(sent)
        self._sent_weight = weight_of(self._sent)
        self._resend = len(self._sent)  # how many of the newest sent records must be sent again
        self._last_gap = max((record.seq for record in self if record.gap), default=0)

    def __bool__(self) -> bool:
        return bool(self.queued or self._sent)

    def __iter__(self) -> Iterator[EventRecord]:
        return itertools.chain(self._sent, self.queued)

    @property
    def oldest(self) -> EventRecord | None:
        return self._sent[0] if self._sent else self.queued[0] if self.queued else None

    @property
    def oldest_seq(self) -> float:
        return oldest.seq if (oldest := self.oldest) else math.inf

    @property
    def oldest_unsent_seq(self) -> float:
        if self._resend:
            return self._sent[-self._resend].seq
        return self.queued[0].seq if self.queued else math.inf

    @property
    def arriving(self) -> int:
        """The size of the oldest item that was sent and is not acknowledged."""
        return len(self._sent[0].item) if self._sent else 0

    @property
    def has_gap(self) -> bool:
        return self._last_gap >= self.oldest_seq

    def extend(self, records: Sequence[EventRecord]) -> None:
        """Add events, or one gap."""
        self.queued += records
        if records[-1].gap:
            self._last_gap = records[-1].seq

    def total(self) -> int | None:
        """How many events the subscription was ever owed, if that is known."""
        return _sum([self.accounted, *map(_events_in, self)])

    def take(self, size: int) -> list[bytes]:
        """The items of the next batch: up to `size` bytes, or a single larger item, or none."""
        if self._resend:
            items, _ = _leading(self._sent[-self._resend :], size, math.inf)
            self._resend -= len(items)
            return items
        items, weight = _leading(self.queued, size, WINDOW - self._sent_weight)
        self._sent += _cut(self.queued, len(items))
        self._sent_weight += weight
        return items

    def acknowledge(self, seq: int) -> int:
        """Drop the sent records up to `seq`. Return how many of them were events."""
        has_gap, sent = self.has_gap, self._sent
        done = _cut(sent, bisect_right(sent, seq, hi=len(sent) - self._resend, key=SEQ))
        self._sent_weight -= weight_of(done)
        gaps = [record.gap for record in done if record.gap] if has_gap else []
        delivered = len(done) - len(gaps)
        if self.accounted is not None:
            self.accounted += delivered + sum(gap.count or 0 for gap in gaps)
        return delivered

    def resume(self, received: int) -> int:
        """Start over on a new stream. Return how many events had arrived on earlier ones."""
        self._resend = 0
        delivered = self.acknowledge(received)
        delivered += sum(not record.gap for record in self._unqueue_through(received))
        self._resend = len(self._sent)
        return delivered

    def drop_through(self, seq: int) -> int:
        """Replace the queued records up to `seq` by a gap. Return how many were events."""
        if lost := self._unqueue_through(seq):
            gap = Gap(lost[-1].seq, _sum(map(_events_in, lost)))
            self.queued.insert(0, EventRecord.of_gap(gap))
            self._last_gap = max(self._last_gap, gap.seq)
        return sum(not record.gap for record in lost)

    def merged(self, other: "Backlog") -> "Backlog":
        """The union of two backlogs, neither of which has a gap."""
        return Backlog(sorted({record.seq: record for record in [*self, *other]}.values(), key=SEQ))

    def restricted(self, allows: Callable[[EventRecord], bool]) -> "Backlog":
        def kept(records: Iterable[EventRecord]) -> Iterator[EventRecord]:
            return (_uncounted(r) if r.gap else r for r in records if r.gap or allows(r))

        return Backlog(kept(self.queued), kept(self._sent))

    def forfeit(self, is_lost: Callable[[EventRecord], bool]) -> list[EventRecord]:
        """Replace the lost events by gaps, and return them. The stream must not have begun."""
        lost = {record.seq: record for record in self if not record.gap and is_lost(record)}
        if lost:
            self._sent, self.queued = (
                [EventRecord.of_gap(Gap(r.seq, 1), r.offset) if r.seq in lost else r for r in part]
                for part in (self._sent, self.queued)
            )
            self._sent_weight = weight_of(self._sent)
            self._last_gap = max(self._last_gap, *lost)
        return list(lost.values())

    def divided(self, claims: Sequence[tuple[Selector, int]]) -> list["Backlog"]:
        """One backlog for each claim, with the records after its seq that its selector matches."""
        index: Index[Selector] = Index()
        shares: dict[Selector, list[EventRecord]] = {selector: [] for selector, _ in claims}
        for selector in shares:
            index.add(selector, selector)
        for record in self:
            if record.gap:
                for share in shares.values():
                    share.append(_uncounted(record))
            else:
                event = record.decode()
                for selector in index.match(event.subject, event.attributes):
                    shares[selector].append(record)
        last_sent = self._sent[-1].seq if self._sent else 0
        return [
            Backlog(
                queued=(r for r in shares[selector] if r.seq > after and r.seq > last_sent),
                sent=(r for r in shares[selector] if after < r.seq <= last_sent),
            )
            for selector, after in claims
        ]

    def _unqueue_through(self, seq: int) -> list[EventRecord]:
        return _cut(self.queued, bisect_right(self.queued, seq, key=SEQ))


def _leading(records: list[EventRecord], size: int, window: float) -> tuple[list[bytes], int]:
    """The first items within `size`, at least one, and their weight, which may overrun `window`."""
    items: list[bytes] = []
    weight = 0
    for record in records:
        size -= (length := len(item := record.item))
        if weight >= window or (size < 0 and items):
            break
        weight += length + RECORD_OVERHEAD
        items.append(item)
    return items, weight


def _cut(records: list[EventRecord], count: int) -> list[EventRecord]:
    first = records[:count]
    del records[:count]
    return first


def _events_in(record: EventRecord) -> int | None:
    return record.gap.count if record.gap else 1


def _sum(counts: Iterable[int | None]) -> int | None:
    counts = list(counts)
    return None if None in counts else sum(count or 0 for count in counts)


def _uncounted(gap: EventRecord) -> EventRecord:
    """The gap without its count: how many of its events a narrower filter matched is unknown."""
    return EventRecord.of_gap(Gap(gap.seq, None), gap.offset)
