"""A named stream: a log that keeps events up to an age or a size, and feeds its mailboxes.

A mailbox gets its own copy of each event that it takes, as soon as it has room. The stream drops no
event that a mailbox has yet to be given. So a full mailbox holds retention up, and a stream that is
then past its size takes no more events.
"""

import bisect
import itertools
from collections.abc import Iterator, Sequence

import msgspec

from ringway.content import Effort
from ringway.pubsub.validation import BATCH_BYTES, MAX_EVENTS
from ringway.raft import MachineState, NotYet
from ringway.raft.machine import NEVER
from ringway.streams.commands import EventPage, ReadEvents, StreamState
from ringway.streams.definition import Ref, Settings, StartPoint
from ringway.streams.events import EventBatch
from ringway.streams.machine.log import BatchLog, LogBounds, StepBudget, expiry_after
from ringway.streams.machine.pieces import PieceStore
from ringway.streams.machine.queue import Queue

STREAM_HEADER = b"s"  # also the token of its alarm
_LOG = b"e"

SEARCH_TIME = 0.01  # seconds of testing events for one answer, by `cost_of_testing`
_FEEDING_TIME = 0.01  # and for all mailboxes in one entry


class _StreamHeader(msgspec.Struct, array_like=True):
    log: LogBounds = msgspec.field(default_factory=LogBounds)
    alarm: int = NEVER


class StoredStream:
    def __init__(
        self, state: MachineState, settings: Settings, mailboxes: Sequence[tuple[Settings, Queue]]
    ) -> None:
        self._state, self._settings, self._mailboxes = state, settings, mailboxes
        self._header = state.read(STREAM_HEADER, _StreamHeader) or _StreamHeader()
        self.log = BatchLog(state, _LOG, self._header.log)
        self._pieces = PieceStore(state)

    @property
    def obstacle(self) -> str | None:
        """Why it takes no more events."""
        for ref, queue in self.full_mailboxes():
            return f"has reached its max_bytes, and {ref} on it {queue.obstacle}"
        return None

    def full_mailboxes(self) -> Iterator[tuple[Ref, Queue]]:
        """Those that keep it from making room."""
        bounds, most = self.log.bounds, self._settings.limits.max_bytes
        for mailbox, queue in self._mailboxes if bounds.size > most else ():
            if queue.counts.fed <= bounds.taken + 1 and queue.obstacle:
                yield mailbox.ref, queue

    def has_room(self, events: int = 0, size: int = 0) -> bool:
        return bool(events) or not self.obstacle

    def add(self, batch: EventBatch) -> None:
        self.log.append(batch)
        self.log.bounds.end += len(batch.positions)
        for pieces in batch.large.values():
            self._pieces.add_reference(pieces)

    def position_of(self, start: StartPoint) -> int:
        if start.time is not None:
            return self.log.position_at(start.time)
        return self.log.bounds.end if start.position is None else start.position

    def settle(self) -> None:
        """Do some feeding and dropping, and set an alarm for the rest."""
        state, header = self._state, self._header
        is_busy = [self._feed(mailbox, queue) for mailbox, queue in self._mailboxes]
        due = min(self._trim(), state.now if any(is_busy) else NEVER)
        if due != header.alarm or due <= state.now:
            state.clear_alarm(header.alarm, STREAM_HEADER)
            if due != NEVER:
                state.set_alarm(due, STREAM_HEADER)
            header.alarm = due
        state.write(STREAM_HEADER, header)

    def _feed(self, mailbox: Settings, queue: Queue) -> bool:
        """Return whether there is more that the mailbox could be given now."""
        counts, time_left = queue.counts, _FEEDING_TIME / len(self._mailboxes)
        while counts.fed < self.log.bounds.end and queue.has_room():
            if time_left <= 0:
                return True
            if not (batch := self.log.first(counts.fed)):
                counts.fed = self.log.bounds.end
                break
            intent, taken, size = mailbox.intent(), list[int](), 0
            effort = Effort.total([intent.selector.effort, intent.permission.effort])
            is_due = batch.time >= (mailbox.start.time or 0)
            time_left -= batch.cost_of_testing(effort)
            for at, (head, its_size) in enumerate(zip(batch.heads(), batch.sizes, strict=True)):
                if not queue.has_room(len(taken), size):
                    break
                counts.fed = batch.positions[at] + 1
                if is_due and intent.takes(head.subject, head.attributes):
                    taken.append(at)
                    size += its_size
            queue.add(batch.select(taken).numbered_from(counts.log.end))
        return False

    def _trim(self) -> int:
        """Drop some events that are past a limit, and return when the next may be."""
        now, limits, bounds = self._state.now, self._settings.limits, self.log.bounds
        age, excess, budget = limits.max_age_millis, bounds.size - limits.max_bytes, StepBudget()
        needed = min((queue.counts.fed for _, queue in self._mailboxes), default=NEVER)
        if not bounds.events or (excess <= 0 and (age is None or now < self._header.alarm < NEVER)):
            return NEVER if age is None or not bounds.events else self._header.alarm
        due = NEVER

        def count_dropped(batch: EventBatch) -> int:
            nonlocal excess, due
            expiry = NEVER if age is None else batch.clock + age
            count = free = bisect.bisect_left(batch.positions, needed)
            if expiry > now:  # so only the excess goes, and never the last event, however large
                starts = list(itertools.accumulate(batch.sizes, initial=0))
                others = bisect.bisect_left(batch.positions, bounds.last)
                count = min(free, bisect.bisect_left(starts, excess), others)
            if (admitted := budget.admit(batch, count)) < count:
                due = now
            elif count < free:
                due = NEVER if age is None else expiry_after(expiry)
            excess -= sum(batch.sizes[:admitted])
            return admitted

        for batch in self.log.take(count_dropped):
            for pieces in batch.large.values():
                self._pieces.drop_reference(pieces)
        return due

    def review_limits(self) -> None:
        self._state.clear_alarm(self._header.alarm, STREAM_HEADER)
        self._header.alarm = NEVER

    # Questions.

    def seek(self, start: StartPoint) -> StreamState:
        bounds, batch = self.log.bounds, self.log.first()
        first, last = (batch.positions[0], bounds.last) if batch else (None, None)
        return StreamState(
            self.position_of(start), first, last, bounds.end, bounds.events, bounds.size
        )

    def read(self, question: ReadEvents) -> EventPage | NotYet:
        bounds, selector = self.log.bounds, question.interest.selector()
        end = bounds.end if question.end is None else min(question.end, bounds.end)
        dropped = max(min(bounds.taken + 1, end) - question.start, 0) if question.start else 0
        own = self._settings.address.interest.selector().pattern
        takes_all = not selector.filter and selector.pattern.covers(own)
        found, budget = list[EventBatch](), StepBudget(4 * MAX_EVENTS, 2 * BATCH_BYTES)
        position, tested, time_left, effort = end, 0, SEARCH_TIME, selector.effort
        for batch in self.log.batches(question.start):
            if (first := batch.positions[0]) >= end or budget.is_spent or time_left <= 0:
                position = min(first, end)
                break
            wanted = batch.part(0, bisect.bisect_left(batch.positions, end))
            if not takes_all:
                tested += len(wanted.positions)
                time_left -= wanted.cost_of_testing(effort)
                heads, matches = enumerate(wanted.heads()), selector.matches
                wanted = wanted.select([at for at, e in heads if matches(e.subject, e.attributes)])
            if wanted.positions:
                found.append(wanted)
                budget.spend(wanted)
        # A reader hears even of events that it does not want, or it would take them for missed.
        if question.end is None and not (found or dropped or tested):
            return NotYet((self.log.prefix,))
        return EventPage(found, max(position, question.start), dropped)
