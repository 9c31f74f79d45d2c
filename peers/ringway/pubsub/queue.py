"""Events between `publish` and the log, which they enter together since that is far cheaper.

An event that comes alone, or first, is sent at once. The rest wait until the program next yields.
To all that reads the log they are yet to be published, so `Publisher` empties this before it
flushes, withdraws or renews.
"""

from collections.abc import Sequence
from operator import attrgetter
from typing import Any

import trio

from ringway.pubsub.audience import Audience
from ringway.pubsub.keeping import Mail
from ringway.pubsub.log import RECORD_OVERHEAD, Log, Run
from ringway.pubsub.offering import Offering

_CAPACITY = 256 << 10

_PATIENCE = attrgetter("patience")


class Queue:
    def __init__(self, log: Log, audience: Audience, mail: Mail) -> None:
        self.last_seq = 0
        self._log = log
        self._audience = audience
        self._mail = mail
        self._events: list[tuple[Offering, bytes, str, dict[str, Any]]] = []
        self._room = 0
        self._is_in_burst = False

    def put(
        self, offering: Offering, item: bytes, subject: str, attributes: dict[str, Any]
    ) -> None:
        """The item is packed with the next seq, and the attributes will not change."""
        self.last_seq += 1
        self._events.append((offering, item, subject, attributes))
        self._room -= len(item) + RECORD_OVERHEAD
        if self._room <= 0 or not self._is_in_burst:
            self.empty()

    def put_all(
        self,
        offerings: Sequence[Offering],
        items: Sequence[bytes],
        subjects: Sequence[str],
        attributes: Sequence[dict[str, Any]],
    ) -> None:
        self.empty()
        self.last_seq += len(items)
        self._enter(offerings, items, subjects, attributes)

    def skip(self, count: int) -> None:
        self.empty()
        self.last_seq += count
        self._log.skip(count)

    def empty(self) -> None:
        if events := self._events:
            self._events = []
            self._enter(*zip(*events, strict=True))

    def _enter(
        self,
        offerings: Sequence[Offering],
        items: Sequence[bytes],
        subjects: Sequence[str],
        attributes: Sequence[dict[str, Any]],
    ) -> None:
        records = self._log.extend(items, trio.current_time(), map(_PATIENCE, offerings))
        self._room = min(_CAPACITY, self._log.room)
        for offering in dict.fromkeys(offerings):
            offering.note(records[offerings.index(offering)])
        run = Run(records, subjects, attributes)
        outlets = self._audience.offer(run)
        self._mail.offer(run)
        if not self._is_in_burst:
            self._is_in_burst = True
            for outlet in outlets if len(items) == 1 else ():
                outlet.send_now()
            self._audience.node.sender.start(self._end_burst)

    async def _end_burst(self) -> None:
        self.empty()
        self._is_in_burst = False
