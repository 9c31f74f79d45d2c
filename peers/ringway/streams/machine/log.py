"""Events in order of position, which are added at one end and taken from the other.

A row is a batch, under the position of its last event, so a scan from any position begins with the
batch that has it. Times never fall along the log, so a time is found by bisection, with no index.
A row is deleted once all its events are taken.
"""

import bisect
from collections.abc import Callable, Iterator
from operator import attrgetter

import msgspec

from ringway.raft import MachineState
from ringway.streams.events import EventBatch, StoredEvent, sizes_of

_EXPIRY_GRAIN = 100  # milliseconds
_POSITION = attrgetter("position")


class StepBudget:
    """Bounds the events that one entry or one answer goes through, so that others get a turn."""

    def __init__(self, events: int = 8192, size: int = 4 << 20) -> None:
        self._events, self._size = events, size

    @property
    def is_spent(self) -> bool:
        return self._events <= 0 or self._size <= 0

    def spend(self, events: list[StoredEvent]) -> None:
        self._events -= len(events)
        self._size -= sum(sizes_of(events))

    def admits(self, event: StoredEvent) -> bool:
        if self._events <= 0 or self._size <= 0:
            return False
        self._events, self._size = (
            self._events - 1,
            self._size - event.size - len(event.reason or ""),
        )
        return True


def expiry_after(clock: int) -> int:
    """When to drop what is old by then. Events that came close together share an alarm."""
    return clock + -clock % _EXPIRY_GRAIN


class LogBounds(msgspec.Struct, array_like=True):
    """The log's owner stores this."""

    taken: int = 0  # the last position that has left the log
    last: int = 0  # and that has entered it
    end: int = 1  # the next position to be given
    events: int = 0
    size: int = 0


class BatchLog:
    def __init__(self, state: MachineState, prefix: bytes, bounds: LogBounds) -> None:
        self.prefix, self.bounds = prefix, bounds
        self._state = state

    def append(self, batch: EventBatch) -> None:
        if batch.events:
            self._state.write(self._key(batch.events[-1].position), batch)
            self.bounds.last = batch.events[-1].position
            self.bounds.events += len(batch.events)
            self.bounds.size += batch.size

    def batches(self, start: int = 0) -> Iterator[EventBatch]:
        """From a position on. Nothing may be written until the scan is left."""
        start = max(start, self.bounds.taken + 1)
        for _, batch in self._state.scan(self.prefix, EventBatch, self._key(start)):
            skipped = bisect.bisect_left(batch.events, start, key=_POSITION)
            yield batch.of(batch.events[skipped:]) if skipped else batch

    def first(self, start: int = 0) -> EventBatch | None:
        return next(self.batches(start), None)

    def take_while(self, is_taken: Callable[[EventBatch, StoredEvent], bool]) -> list[EventBatch]:
        def count_of(batch: EventBatch) -> int:
            refused = (n for n, event in enumerate(batch.events) if not is_taken(batch, event))
            return next(refused, len(batch.events))

        return self.take(count_of)

    def take(self, count_of: Callable[[EventBatch], int]) -> list[EventBatch]:
        """Take so many events of each batch, until some are left."""
        taken, emptied = list[EventBatch](), list[int]()
        for batch in self.batches():
            if count := count_of(batch):
                taken.append(batch.of(batch.events[:count]))
            if count < len(batch.events):
                break
            emptied.append(batch.events[-1].position)
        for last in emptied:
            self._state.write(self._key(last), None)
        for batch in taken:
            self.bounds.taken = batch.events[-1].position
            self.bounds.events -= len(batch.events)
            self.bounds.size -= batch.size
        return taken

    def position_at(self, time: int) -> int:
        """Of the first event from that time on. 0 if that is the log's first."""

        def is_from_then(position: int) -> bool:
            return not (batch := self.first(position)) or batch.time >= time

        positions = range(self.bounds.taken + 1, self.bounds.end)
        found = bisect.bisect_left(positions, True, key=is_from_then)
        return positions.start + found if found else 0

    def _key(self, position: int) -> bytes:
        return self.prefix + position.to_bytes(8)
