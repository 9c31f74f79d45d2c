"""Events between `publish` and the log, which they enter together since that is far cheaper.

An event that comes alone, or first, is sent at once. The rest wait until the program next yields.
To all that reads the log they are yet to be published, so `Publisher` empties this before it
flushes, withdraws or renews.
"""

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
        self._is_in_burst = False

    def put(
        self, offering: Offering, item: bytes, subject: str, attributes: dict[str, Any]
    ) -> None:
        """The item is packed with the next seq, and the attributes will not change."""
        self.last_seq += 1
        self._events.append((self._now(), offering, item, subject, attributes))
        self._room -= len(item) + RECORD_OVERHEAD
        if self._room <= 0 or not self._is_in_burst:
            self.empty()

    def put_all(self, events: Columns) -> None:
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
        outlets = self._audience.offer(run)
        self._mail.offer(run)
        if not self._is_in_burst:
            self._is_in_burst = True
            if len(records) == 1:
                for outlet in outlets:
                    outlet.send_now()
            self._audience.node.sender.start(self._end_burst)

    async def _end_burst(self) -> None:
        self.empty()
        self._is_in_burst = False
