"""Events between `publish` and the log, which they enter together since that is far cheaper.

An event that comes alone is sent at once, as is the start of a burst. The rest wait until the
program next yields. To all that reads the log they are yet to be published, so `Publisher` empties
this before it flushes, withdraws or renews.
"""

import math
from collections.abc import Iterable, Sequence
from itertools import repeat
from operator import attrgetter
from typing import Any, NamedTuple

import trio

from ringway.pubsub.audience import Audience
from ringway.pubsub.keeping import Mail
from ringway.pubsub.log import RECORD_OVERHEAD, Log, Run
from ringway.pubsub.offering import Offering

_CAPACITY = 256 << 10
_APART = 0.001  # seconds between events, from which each is taken to come alone

_PATIENCE = attrgetter("patience")


class Columns(NamedTuple):
    """Checked events, whose items are packed with the next seqs."""

    offerings: Sequence[Offering]
    items: Sequence[bytes]
    subjects: Sequence[str]
    attributes: Sequence[dict[str, Any]]


class Queue:
    def __init__(self, log: Log, audience: Audience, mail: Mail) -> None:
        self.last_seq = 0
        self._log = log
        self._audience = audience
        self._mail = mail
        self._now = trio.lowlevel.current_clock().current_time  # twice as quick as Trio's own
        self._events: list[tuple[float, Offering, bytes, str, dict[str, Any]]] = []
        self._room = 0
        self._is_in_burst = False  # a task will empty the queue once the program yields
        self._expects_burst_until = -math.inf

    def put(
        self, offering: Offering, item: bytes, subject: str, attributes: dict[str, Any]
    ) -> None:
        """The item is packed with the next seq, and the attributes will not change."""
        self.last_seq += 1
        if self._is_in_burst:
            self._events.append((self._now(), offering, item, subject, attributes))
            self._room -= len(item) + RECORD_OVERHEAD
            if self._room <= 0:
                self.empty()
            return
        record = self._log.append(item, self._now(), offering.patience)
        offering.note(record.seq, record.time)
        run = Run([record], (subject,), (attributes,))
        self._audience.offer(run, at_once=True)
        self._mail.offer(run)
        if record.time < self._expects_burst_until:
            self._begin_burst()
        else:  # a task would cost more than the event did
            self._expects_burst_until = self._now() + _APART

    def put_all(self, events: Columns) -> None:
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

    def empty(self) -> None:
        if self._events:
            (times, *columns), self._events = zip(*self._events, strict=True), []
            self._enter(Columns(*columns), times)

    def _enter(self, events: Columns, times: Iterable[float]) -> None:
        records = self._log.extend(events.items, times, map(_PATIENCE, events.offerings))
        self._room = min(_CAPACITY, self._log.room)
        for offering in dict.fromkeys(events.offerings):
            offering.note(records[events.offerings.index(offering)].seq, records[-1].time)
        run = Run(records, events.subjects, events.attributes)
        self._audience.offer(run, at_once=False)
        self._mail.offer(run)

    def _begin_burst(self) -> None:
        async def end(first_seq: int) -> None:
            self.empty()
            self._is_in_burst = False
            was_burst = self.last_seq > first_seq
            self._expects_burst_until = math.inf if was_burst else self._now() + _APART

        self._is_in_burst, self._room = True, min(_CAPACITY, self._log.room)
        self._audience.node.sender.start(end, self.last_seq)
