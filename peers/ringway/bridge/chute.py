"""The queue by which encoded events cross to the peer's thread.

It takes only those that the peer could publish without waiting. That thread can therefore empty it
in one go, ahead of any later job: to the program, an event that is queued is in the log.
"""

import math
from collections.abc import Sequence
from itertools import count, repeat
from typing import Any

import msgspec

from ringway.bridge.bell import Bell
from ringway.bridge.engine import Engine
from ringway.bridge.handoff import Handoff
from ringway.pubsub import Publisher
from ringway.pubsub.completion import Awaited
from ringway.pubsub.events import Data, pack_event
from ringway.pubsub.log import RECORD_OVERHEAD
from ringway.pubsub.offering import Offering
from ringway.pubsub.protocol import Published
from ringway.pubsub.publisher import Covering
from ringway.pubsub.queue import Columns
from ringway_overlay.packing import pack, unpack

CAPACITY = 256 << 10  # by which the log may run over, with one more event for each caller

# The seq that the item was packed with, the event as `Columns` has it, and who waits for it.
_Queued = tuple[int, Offering, bytes, str, dict[str, Any], Awaited | None]


class Ready:
    """The offerings that take events at once, and the events that were put on those terms."""

    def __init__(self) -> None:
        self.offerings: dict[Covering, tuple[Offering, ...]] = {}
        self.queue = Handoff[_Queued]()


class Chute:
    def __init__(self, engine: Engine, publisher: Publisher) -> None:
        self.room = 0
        self.ready = Ready()
        self._publisher = publisher
        self._first_seq = 1
        self._on_queued = Bell(engine, self.empty)

    @property
    def next_seq(self) -> int:
        """A guess. An event that gets another is packed again."""
        return self._first_seq + len(self.ready.queue.waiting)

    def put(
        self,
        ready: Ready,
        offering: Offering,
        subject: str,
        attributes: dict[str, Any],
        data: Data,
        awaited: Awaited | None,
    ) -> bool:
        item = pack_event(seq := self.next_seq, subject, attributes, data)
        queued = seq, offering, item, subject, attributes, awaited
        return self._add(ready, [queued], len(item) + RECORD_OVERHEAD, -math.inf)

    def put_all(
        self, ready: Ready, run: Columns, seq: int, room: int, awaited: Awaited | None
    ) -> bool:
        """It was packed from that seq on, and is refused if it was packed for more room."""
        copies = map(dict.copy, run.attributes)
        queued = zip(count(seq), run.offerings, run.items, run.subjects, copies, repeat(awaited))
        weight = sum(map(len, run.items)) + len(run.items) * RECORD_OVERHEAD
        return self._add(ready, list(queued), weight, room)

    def _add(self, ready: Ready, events: Sequence[_Queued], weight: int, least_room: float) -> bool:
        if self.room < least_room:
            return False
        try:
            self.room -= weight
            return ready.queue.put(events)
        finally:
            self._on_queued.ring()

    # The rest runs on the peer's thread.

    def start_over(self) -> None:
        """Publish what is queued, and refuse whatever else was prepared on the present terms."""
        ended, self.ready = self.ready, Ready()
        self._publish(ended.queue.close())

    def empty(self) -> None:
        self._on_queued.arm()
        self._publish(self.ready.queue.take())

    def _publish(self, queue: list[_Queued]) -> None:
        publisher = self._publisher
        first_seq = publisher.queue.last_seq + 1
        self._first_seq = first_seq + len(queue)
        items = []
        for seq, (guess, _, item, _, _, awaited) in enumerate(queue, first_seq):
            items.append(item if guess == seq else _renumbered(item, seq))
            if awaited:
                awaited.add(seq, items[-1])
        if queue:
            _, offerings, _, subjects, attributes, _ = zip(*queue, strict=True)
            publisher.queue.put_all(Columns(offerings, items, subjects, attributes))
        self.room = CAPACITY if publisher.has_room else 0


def _renumbered(item: bytes, seq: int) -> bytes:
    return pack(msgspec.structs.replace(unpack(item, Published), seq=seq))
