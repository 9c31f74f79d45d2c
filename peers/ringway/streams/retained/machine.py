"""The state machine of retained events: a log by position, and an index of it by subject.

An event that is replaced or cleared stays in the log for a minute, so that a subscription which
lacks it can still be given every change.
"""

import itertools
import zlib
from collections.abc import Iterator
from typing import Any, NamedTuple

import msgspec

from ringway.content import Effort, Pattern
from ringway.permissions import Limiting, Permission
from ringway.pubsub import PUB, SUB
from ringway.pubsub.protocol import RetainedPlace
from ringway.pubsub.validation import BATCH_BYTES, MAX_EVENTS
from ringway.raft import EPOCH_SPAN, MachineState, NotYet, Requester, StateMachine
from ringway.streams.commands import Import, ReadPiece, Upload
from ringway.streams.events import EventBatch, EventNote, heads_of
from ringway.streams.machine.importing import follow_import
from ringway.streams.machine.log import StepBudget
from ringway.streams.machine.pieces import PIECES, PieceStore
from ringway.streams.machine.stream import SEARCH_TIME
from ringway.streams.retained import commands
from ringway.streams.retained.commands import RETAINED, RetainedEvent, RetainedPage
from ringway_overlay.access import Chain
from ringway_overlay.errors import Denied

HISTORY_TIME, HISTORY_BYTES = 60_000, 32 << 20  # of events that are no longer the last

_HEADER = b"t"  # also the token of the history's alarm
_EVENTS = b"e"  # each `RetainedEvent`, by position
_SUBJECTS = b"s"  # the position of each subject's last event
_HISTORY = b"h"  # when each of the others goes, and its position, in order of going
_HEADS = b"f"  # a `_Span`, by a hash of the subject's first token
_IMPORTED = b"i"  # events of Ringway 0.1.0 that have no position yet, by publisher and seq

_ROW_WEIGHT = 200  # bytes that an event counts for in the history, beside its own
_COST_PER_ROW = 10e-6  # seconds of a search


class _RetainedHeader(msgspec.Struct, array_like=True):
    last: int = 0
    cleared_after: int = 0  # the latest position, when any subject was last cleared
    trimmed: int = 0  # the highest position that has left the history
    outdated: int = 0  # how many events have entered the history
    history_bytes: int = 0
    has_alarm: bool = False


class _Span(NamedTuple):
    """Of the events on some subjects."""

    last: int = 0
    trimmed: int = 0


class _Search:
    """Tests events for one request, for a bounded time."""

    def __init__(self, request: commands.RetainedSearch, right: str) -> None:
        self.selector = request.interest.selector()
        self._permission = Permission.within(right, request.limiting)
        self._effort = Effort.total([self.selector.effort, self._permission.effort])
        self._time_left, self._budget = SEARCH_TIME, StepBudget(MAX_EVENTS, BATCH_BYTES)

    @property
    def is_over(self) -> bool:
        return self._time_left <= 0 or self._budget.is_spent

    def may_take(self, subject: str) -> bool:
        self._time_left -= _COST_PER_ROW
        return self.selector.pattern.matches(subject)

    def takes(self, retained: RetainedEvent) -> bool:
        if self.selector.filter or not self._permission.unlimited:
            self._time_left -= retained.batch.cost_of_testing(self._effort)
            event = retained.subject, retained.batch.heads()[0].attributes
            if not (self.selector.matches(*event) and self._permission.allows(*event)):
                return False
        self._budget.spend(retained.batch)
        return True


class RetainedMachine(StateMachine):
    kind = RETAINED.name
    command_type = commands.RetainedCommand
    question_type = commands.RetainedQuestion

    def __init__(self, state: MachineState) -> None:
        super().__init__(state)
        self._header = state.read(_HEADER, _RetainedHeader) or _RetainedHeader()
        self._is_changed = False
        self._pieces = PieceStore(state)

    @classmethod
    def admit(cls, chain: Chain, group: str, *, creating: bool = False) -> None:
        if group != RETAINED.name or not (chain.allows(PUB) or chain.allows(SUB)):
            raise Denied("retained events take the right pub: or sub:")

    @classmethod
    def check(cls, chain: Chain, group: str, request: Any) -> None:
        """`admission` does, as it also adds to the request."""

    @classmethod
    def needs_room(cls, command: Any) -> bool:
        return not isinstance(command, commands.Clear)

    # Commands.

    def apply(self, command: commands.RetainedCommand, requester: Requester) -> object:
        if isinstance(command, Upload):
            return self._pieces.upload(command)
        self._is_changed = True
        if isinstance(command, Import):
            return follow_import(self.state, command, lambda: self._import(command))
        return (
            self._clear(command) if isinstance(command, commands.Clear) else self._retain(command)
        )

    def on_alarm(self, token: bytes) -> None:
        if token.startswith(PIECES):
            self._pieces.drop_if_unused(token)
        else:
            self._header.has_alarm, self._is_changed = False, True

    def on_recovery(self) -> None:
        """A position that was lost is never given again, since a subscription may have seen it."""
        self._header.last = max(self._header.last, self.state.epoch * EPOCH_SPAN)
        self._is_changed = True

    def finish(self) -> None:
        header = self._header
        if self._is_changed:
            if header.history_bytes > (HISTORY_BYTES if header.has_alarm else 0):
                self._trim_history()
            self.state.write(_HEADER, header)

    def _retain(self, command: commands.Retain) -> commands.Retained:
        state, header, attestation = self.state, self._header, command.attestation
        assert attestation, "the leader has put it in"
        events = command.events
        subjects = [head.subject for head in heads_of(each.item for each in events)]
        if (forbidden := self._first_forbidden(subjects, command.limiting)) is not None:
            return commands.Retained([], forbidden)
        if not all(self._pieces.is_uploaded(each.pieces) for each in events if each.pieces):
            return commands.Retained([])
        empty, places = EventBatch(attestation.origin, attestation.time, state.now), []
        for subject, event in zip(subjects, events, strict=True):
            notes = {0: EventNote(pieces=event.pieces)} if event.pieces else {}
            places.append(self._put(subject, empty.holding([header.last + 1], [event.item], notes)))
        return commands.Retained(places)

    def _put(self, subject: str, event: EventBatch) -> RetainedPlace:
        """The event has the next position."""
        state, header, replaced = self.state, self._header, self._outdate(subject)
        place = RetainedPlace(position := event.positions[0], replaced or header.cleared_after)
        retained = RetainedEvent(subject, place.previous, event, bool(replaced))
        state.write(_event_key(position), retained)
        state.write(_SUBJECTS + subject.encode(), position)
        span = state.read(key := _head_key(subject), _Span) or _Span()
        state.write(key, _Span(position, span.trimmed))
        self._pieces.add_reference(event.note.pieces)
        header.last = position
        return place

    def _import(self, page: Import) -> bool:
        """Pages come by subject. Positions are given at the end, in each publisher's order."""
        for batch in (each.batch for each in page.batches):
            for event, head in zip(batch.singles(), batch.heads(), strict=True):
                key = bytes(batch.origin.id) + head.seq.to_bytes(8) + head.subject.encode()
                self.state.write(_IMPORTED + key, event)
                self._pieces.add_reference(event.note.pieces)
        return page.through is not None or not self._place_imported()

    def _place_imported(self) -> int:
        """Some of them, which it counts. One that a host brings late undoes nothing later."""
        state, header, budget = self.state, self._header, StepBudget(MAX_EVENTS)
        some = [
            *itertools.takewhile(
                lambda row: budget.admit(row[1]), state.scan(_IMPORTED, EventBatch)
            )
        ]
        for key, event in some:
            subject = event.heads()[0].subject
            if not (header.cleared_after or state.rows.get(_SUBJECTS + subject.encode())):
                self._put(subject, event.numbered_from(header.last + 1))
            self._pieces.drop_reference(event.note.pieces)
            state.write(key, None)
        return len(some)

    def _first_forbidden(self, subjects: list[str], limiting: Limiting) -> int | None:
        """To replace an event destroys it, so it takes the same right as clearing it."""
        permission = Permission.within(PUB, limiting)
        for index, subject in enumerate(subjects if limiting else ()):
            last = self._last_on(subject)
            if last and not permission.allows(subject, last.batch.heads()[0].attributes):
                return index
        return None

    def _clear(self, command: commands.Clear) -> commands.Cleared:
        found, next_subject = self._find(_Search(command, PUB), command.start)
        for retained in found:
            self._outdate(retained.subject)
            self.state.write(_SUBJECTS + retained.subject.encode(), None)
            self._header.cleared_after = self._header.last
        return commands.Cleared(len(found), next_subject)

    def _outdate(self, subject: str) -> int:
        """Put a subject's last event into the history, and return its position, or 0."""
        state, header = self.state, self._header
        if last := self._last_on(subject):
            header.outdated += 1
            header.history_bytes += (weight := _ROW_WEIGHT + last.batch.size)
            row = state.now + HISTORY_TIME, last.position, weight
            state.write(_HISTORY + header.outdated.to_bytes(8), row)
        return last.position if last else 0

    def _trim_history(self) -> None:
        state, header, dropped = self.state, self._header, list[tuple[bytes, int]]()
        due = None
        for key, (until, position, weight) in state.scan(_HISTORY, tuple[int, int, int]):
            is_kept = until > state.now and header.history_bytes <= HISTORY_BYTES
            if is_kept or len(dropped) == 4 * MAX_EVENTS:
                due = until + HISTORY_TIME // 10 if is_kept else state.now
                break
            header.history_bytes -= weight
            dropped.append((key, position))
        for key, position in dropped:
            if retained := self._event(position):
                self._pieces.drop_reference(retained.batch.note.pieces)
                span = state.read(head := _head_key(retained.subject), _Span) or _Span()
                state.write(head, _Span(span.last, max(span.trimmed, position)))
            header.trimmed = max(header.trimmed, position)
            state.write(key, None)
            state.write(_event_key(position), None)
        if due is not None and not header.has_alarm:
            state.set_alarm(due, _HEADER)
            header.has_alarm = True

    # Questions.

    def answer(self, question: commands.RetainedQuestion, now: int) -> object:
        match question:
            case ReadPiece():
                return self._pieces.read(question)
            case commands.ListRetained():
                found, next_subject = self._find(_Search(question, SUB), question.start)
                return RetainedPage(found, self._header.last, next_subject)
            case commands.ReadRetainedChanges():
                return self._read_changes(question)
            case commands.AwaitRetained():
                key, span = self._span_of(Pattern.parse(question.pattern))
                return self._header.last if span.last > question.after else NotYet((key,))

    def _find(self, search: _Search, start: str | None) -> tuple[list[RetainedEvent], str | None]:
        found, prefix = list[RetainedEvent](), _SUBJECTS + search.selector.pattern.prefix.encode()
        for key, position in self.state.scan(prefix, int, _SUBJECTS + (start or "").encode()):
            subject = key.removeprefix(_SUBJECTS).decode()
            if search.is_over:
                return found, subject
            if search.may_take(subject) and (last := self._event(position)) and search.takes(last):
                found.append(last)
        return found, None

    def _read_changes(self, question: commands.ReadRetainedChanges) -> RetainedPage:
        search, found, last = _Search(question, SUB), list[RetainedEvent](), self._header.last
        through = min(question.through, last)
        _, span = self._span_of(search.selector.pattern)
        for retained in self._changes(question.after, min(through, span.last)):
            if search.is_over:
                through = retained.position - 1
                break
            if search.may_take(retained.subject) and search.takes(retained):
                is_lost = retained.replaces and not self._event(retained.previous)
                found.append(msgspec.structs.replace(retained, replaces=is_lost))
        return RetainedPage(found, last, through=through, trimmed=span.trimmed)

    def _changes(self, after: int, through: int) -> Iterator[RetainedEvent]:
        if after < through:
            for _, retained in self.state.scan(_EVENTS, RetainedEvent, _event_key(after + 1)):
                if retained.position > through:
                    break
                yield retained

    def _span_of(self, pattern: Pattern) -> tuple[bytes, _Span]:
        """Of the events that may match a pattern, with the row that has it."""
        if not pattern.head:
            return _HEADER, _Span(self._header.last, self._header.trimmed)
        return (key := _head_key(pattern.head)), self.state.read(key, _Span) or _Span()

    def _last_on(self, subject: str) -> RetainedEvent | None:
        return self._event(self.state.read(_SUBJECTS + subject.encode(), int) or 0)

    def _event(self, position: int) -> RetainedEvent | None:
        return self.state.read(_event_key(position), RetainedEvent) if position else None


def _event_key(position: int) -> bytes:
    return _EVENTS + position.to_bytes(8)


def _head_key(subject: str) -> bytes:
    return _HEADS + (zlib.crc32(subject.partition(".")[0].encode()) % 4096).to_bytes(2)
