"""The queue between `publish` and the log, which batches the events of a burst.

Events are far cheaper to match and send together. A lone event is sent at once, as is the start of
a burst. The rest of a burst waits here until the program next yields. Code that reads the log
cannot see queued events, so `Publisher` empties the queue before it flushes, withdraws or renews.
"""

import math
from collections.abc import Iterable, Sequence
from itertools import repeat
from operator import attrgetter
from typing import Any, NamedTuple

import trio

from ringway.pubsub.hooks import DurableSink
from ringway.pubsub.log import RECORD_OVERHEAD, EventLog, RecordBatch
from ringway.pubsub.publish.leases import AdvertisementLease
from ringway.pubsub.publish.subscribers import SubscriberSet

_CAPACITY = 256 << 10  # the weight at which the queue is emptied in the middle of a burst
_MAX_BURST_GAP = 0.001  # seconds: events that are further apart are not a burst

_SLOW_TIMEOUT_OF = attrgetter("slow_timeout")


class EventColumns(NamedTuple):
    """Checked events, whose items are packed with the next seqs."""

    ads: Sequence[AdvertisementLease]
    items: Sequence[bytes]
    subjects: Sequence[str]
    attributes: Sequence[dict[str, Any]]


def columns_of(fields: list[Any], width: int) -> list[list[Any]]:
    """Rows are queued as one flat list, since a tuple for each would keep the collector busy."""
    return [fields[at::width] for at in range(width)]


class PublishQueue:
    """Moves events into the log, and offers them to the subscribers and the durable sink."""

    def __init__(self, log: EventLog, subscribers: SubscriberSet, sink: DurableSink) -> None:
        self.last_seq = 0
        self._log = log
        self._subscribers = subscribers
        self._sink = sink
        self._now = trio.lowlevel.current_clock().current_time  # twice as quick as Trio's own
        self._fields: list[Any] = []  # of each event in turn: its time, and then its columns
        self._room = 0
        self._is_in_burst = False  # a task will empty the queue once the program yields
        self._expects_burst_until = -math.inf

    def put(
        self, ad: AdvertisementLease, item: bytes, subject: str, attributes: dict[str, Any]
    ) -> None:
        """The item must be packed with the next seq, and the attributes must not change later."""
        self.last_seq += 1
        if self._is_in_burst:
            self._fields += self._now(), ad, item, subject, attributes
            self._room -= len(item) + RECORD_OVERHEAD
            if self._room <= 0:
                self.empty()
            return
        record = self._log.append(item, self._now(), ad.slow_timeout)
        ad.note(record.seq, record.time)
        batch = RecordBatch([record], (subject,), (attributes,))
        self._subscribers.offer(batch, at_once=True)
        self._sink.offer(batch)
        if record.time < self._expects_burst_until:
            self._begin_burst()
        else:  # a task would cost more than the event did
            self._expects_burst_until = self._now() + _MAX_BURST_GAP

    def put_all(self, events: EventColumns) -> None:
        if len(events.items) == 1 and not self._is_in_burst:
            self.put(*next(zip(*events, strict=True)))
            return
        self.empty()
        self.last_seq += len(events.items)
        self._enter(events, repeat(self._now()))

    def skip(self, count: int) -> None:
        self.empty()
        self.last_seq += count
        self._log.skip(count)
        self._sink.skip(self.last_seq)

    def empty(self) -> None:
        if fields := self._fields:
            (times, *columns), self._fields = columns_of(fields, 5), []
            self._enter(EventColumns(*columns), times)

    def _enter(self, events: EventColumns, times: Iterable[float]) -> None:
        records = self._log.extend(events.items, times, map(_SLOW_TIMEOUT_OF, events.ads))
        self._room = min(_CAPACITY, self._log.room)
        for ad in dict.fromkeys(events.ads):
            ad.note(records[events.ads.index(ad)].seq, records[-1].time)
        batch = RecordBatch(records, events.subjects, events.attributes)
        self._subscribers.offer(batch, at_once=False)
        self._sink.offer(batch)

    def _begin_burst(self) -> None:
        async def end(first_seq: int) -> None:
            self.empty()
            self._is_in_burst = False
            was_burst = self.last_seq > first_seq
            self._expects_burst_until = math.inf if was_burst else self._now() + _MAX_BURST_GAP

        self._is_in_burst, self._room = True, min(_CAPACITY, self._log.room)
        self._subscribers.node.sender.start(end, self.last_seq)
