"""The events that one subscription is owed. Pure.

In order, these are: items sent but not acknowledged, at most one gap, and records of the log.
Only the last pin the log. What was sent is kept here, to be sent again if the feed breaks.
"""

import math
from collections import deque
from collections.abc import Iterable
from typing import NamedTuple

from ringway.pubsub.log import RECORD_OVERHEAD, Record
from ringway.pubsub.protocol import Gap
from ringway_overlay import codec

WINDOW = 2 << 20  # the weight that may be sent and not acknowledged


class _Sent(NamedTuple):
    seq: int
    item: bytes
    gap: Gap | None


class Backlog:
    def __init__(
        self, records: Iterable[Record] = (), gap: Gap | None = None, accounted: int = 0
    ) -> None:
        self.queued = deque(records)
        self._gap = gap
        self._accounted = accounted  # events acknowledged, whether as themselves or in a gap
        self._sent: deque[_Sent] = deque()
        self._sent_weight = 0
        self._resend = 0  # how many of the newest of those went on a feed that broke

    def __bool__(self) -> bool:
        return bool(self.queued or self._sent or self._gap)

    @property
    def oldest_seq(self) -> float:
        if self._sent:
            return self._sent[0].seq
        return self._gap.seq if self._gap else self.queued[0].seq if self.queued else math.inf

    @property
    def needs_offset(self) -> float:
        """From where on the log must be kept."""
        return self.queued[0].offset if self.queued else math.inf

    @property
    def arriving(self) -> int:
        """The size of the oldest item that is on its way."""
        return len(self._sent[0].item) if self._sent else 0

    def total(self) -> int | None:
        """How many events the subscription was ever owed, if that is known."""
        counts = [each.gap.count if each.gap else 1 for each in self._sent]
        counts += [self._accounted, len(self.queued), self._gap.count if self._gap else 0]
        return None if None in counts else sum(count or 0 for count in counts)

    def take(self, size: int) -> list[bytes]:
        """The items of the next batch: up to this many bytes, or one that is larger, or none."""
        items: list[bytes] = []
        while size > 0 and (item := self._next(size if items else math.inf)):
            items.append(item)
            size -= len(item)
        return items

    def acknowledge(self, seq: int) -> int:
        """Return how many events that delivers."""
        delivered = 0
        while len(self._sent) > self._resend and self._sent[0].seq <= seq:
            _, item, gap = self._sent.popleft()
            self._sent_weight -= len(item) + RECORD_OVERHEAD
            self._accounted += (gap.count or 0) if gap else 1
            delivered += not gap
        return delivered

    def resume(self, received: int) -> int:
        """Start over on a new feed. Return how many events had arrived on the old one."""
        self._resend = 0
        delivered = self.acknowledge(received)
        self._resend = len(self._sent)
        return delivered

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

    def _next(self, room: float) -> bytes | None:
        if self._resend:
            item = self._sent[-self._resend].item
            if len(item) > room:
                return None
            self._resend -= 1
            return item
        if self._sent_weight >= WINDOW:
            return None
        if self._gap:
            sent, self._gap = _Sent(self._gap.seq, codec.encode(self._gap), self._gap), None
        elif self.queued and len(self.queued[0].item) <= room:
            record = self.queued.popleft()
            sent = _Sent(record.seq, record.item, None)
        else:
            return None
        self._sent.append(sent)
        self._sent_weight += len(sent.item) + RECORD_OVERHEAD
        return sent.item
