"""Events in order of position, which are added at one end and taken from the other.

A row is a batch, under the position of its last event, so a scan from any position begins with the
batch that has it. Times never fall along the log, so a time is found by bisection, with no index.
A row is deleted once all its events are taken.
"""

import bisect
import itertools
from collections.abc import Callable, Iterator

import msgspec

from ringway.raft import MachineState
from ringway.streams.events import EventBatch

_EXPIRY_GRAIN = 100  # milliseconds


class StepBudget:
    """Bounds the events that one entry or one answer goes through, so that others get a turn."""

    def __init__(self, events: int = 8192, size: int = 4 << 20) -> None:
        self._events, self._size = events, size

    @property
    def is_spent(self) -> bool:
        return self._events <= 0 or self._size <= 0

    def spend(self, batch: EventBatch) -> None:
        self._events -= len(batch.positions)
        self._size -= batch.size + sum(len(note.reason or "") for note in batch.notes.values())

    def admit(self, batch: EventBatch, most: int | None = None) -> int:
        """How many of its first events there is room for. The last may overshoot."""
        starts = list(itertools.accumulate(batch.sizes[:most], initial=0))[:-1]
        count = max(min(bisect.bisect_left(starts, self._size), self._events), 0)
        self.spend(batch.part(0, count))
        return count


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
        if batch.positions:
            self._state.write(self._key(batch.positions[-1]), batch)
            self.bounds.last = batch.positions[-1]
            self.bounds.events += len(batch.positions)
            self.bounds.size += batch.size

    def batches(self, start: int = 0) -> Iterator[EventBatch]:
        """From a position on. Nothing may be written until the scan is left."""
        start = max(start, self.bounds.taken + 1)
        for batch in self._rows(start):
            yield batch.part(bisect.bisect_left(batch.positions, start))

    def first(self, start: int = 0) -> EventBatch | None:
        return next(self.batches(start), None)

    def take(self, count_of: Callable[[EventBatch], int]) -> list[EventBatch]:
        """Take so many events of each batch, until some are left."""
        taken, emptied = list[EventBatch](), list[int]()
        for batch in self.batches():
            if count := count_of(batch):
                taken.append(batch.part(0, count))
            if count < len(batch.positions):
                break
            emptied.append(batch.positions[-1])
        for last in emptied:
            self._state.write(self._key(last), None)
        for batch in taken:
            self.bounds.taken = batch.positions[-1]
            self.bounds.events -= len(batch.positions)
            self.bounds.size -= batch.size
        return taken

    def position_at(self, time: int) -> int:
        """Of the first event from that time on. 0 if that is the log's first.

        Each probe rules out a whole row, so there are as many as the logarithm of the rows.
        """
        low, high = self.bounds.taken + 1, self.bounds.end
        while low < high:
            batch = next(self._rows(middle := (low + high) // 2), None)
            if batch and batch.time < time:
                low = batch.positions[-1] + 1
            else:
                high = min(middle, batch.positions[0]) if batch else middle
        return low if low > self.bounds.taken + 1 else 0

    def _rows(self, start: int) -> Iterator[EventBatch]:
        """Whole, from the one that has a position."""
        return (batch for _, batch in self._state.scan(self.prefix, EventBatch, self._key(start)))

    def _key(self, position: int) -> bytes:
        return self.prefix + position.to_bytes(8)
