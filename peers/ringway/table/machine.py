"""A table's state machine: keys in order, each with the revision of its last change.

Every command that changes something takes the next revision, and so does each expiry. The latest
changes are also kept in order, as a history for watches, in one row for each entry of the log.
"""

import re
from typing import Any

import msgspec

from ringway.raft import EPOCH_SPAN, MachineState, NotYet, Requester, StateMachine
from ringway.table.protocol import (
    MAX_COMMIT,
    MAX_COUNT,
    MAX_VALUE,
    Add,
    CloseTable,
    CommandResult,
    Commit,
    Committed,
    Compacted,
    ConditionFailed,
    Fence,
    FenceMismatch,
    NotACounter,
    ReadChanges,
    ReadKey,
    ReadRange,
    SkipPast,
    TableClosed,
    TableCommand,
    TablePage,
    TableQuestion,
    TableRow,
)
from ringway_overlay.codec import Message
from ringway_overlay.errors import TooLarge
from ringway_overlay.packing import pack, unpack

HISTORY_BYTES = 16 << 20  # of the latest changes, with their values

# A watch of keys that never change must still move on, or its place would drop out of the history.
# So each time that the history has grown by a segment, a row is written that wakes every watch.
_SEGMENT_BYTES = 1 << 20
_PAGE_BYTES = 512 << 10  # past which a listing, or a read of changes, goes on in another page
_SCAN_BYTES = 4 << 20  # of history, that one read of changes looks through. It exceeds a segment
_ROW_WEIGHT = 64  # bytes that a row counts for in a page, beside its key and its value

_HEADER = b"t"
_KEYS = b"k"  # the `_StoredValue` of each key that has one
_HISTORY = b"h"  # the `_Changes` of each entry, by the last of their revisions
_SEGMENT = b"s"  # the revision at which the last segment ended
_FENCES = b"f"  # the highest token that has been shown, by the lock's name

_DECIMAL = re.compile(rb"\s*[-+]?[0-9]{1,19}\s*")


class _TableHeader(msgspec.Struct, array_like=True):
    revision: int = 0
    oldest: int = 0  # the history has every change after this revision
    is_whole: bool = True  # and no change came before those
    history_bytes: int = 0
    segment_bytes: int = 0
    is_closed: bool = False


class _StoredValue(Message, frozen=True, gc=False):
    revision: int
    value: bytes | None  # None only in the history
    expires: int | None


_Changes = list[tuple[str, _StoredValue]]


def check_size(command: Commit) -> None:
    size = 0
    for key, value in command.changes:
        if (length := len(value or b"")) > MAX_VALUE:
            raise TooLarge(
                f"a value in a consistent bucket is at most {MAX_VALUE:,} bytes, not {length:,}"
            )
        size += len(key.encode()) + length
    for key, _ in command.conditions:
        size += len(key.encode())
    if size > MAX_COMMIT:
        raise TooLarge(f"a commit is at most {MAX_COMMIT:,} bytes, not {size:,}")


class TableMachine(StateMachine):
    """A subclass says who may use it."""

    command_type = TableCommand
    question_type = TableQuestion

    def __init__(self, state: MachineState) -> None:
        super().__init__(state)
        self._header = state.read(_HEADER, _TableHeader) or _TableHeader()
        self._changes: _Changes = []
        first = state.epoch * EPOCH_SPAN
        self._is_header_changed = False
        self._skip_to(first)  # a watcher may have seen changes that a recovery has lost

    @classmethod
    def needs_room(cls, command: Any) -> bool:
        """A fenced read does too, when it stores its token by a commit with no changes."""
        if isinstance(command, SkipPast | CloseTable):
            return False
        if isinstance(command, Add) or (command.fence and not command.changes):
            return True
        return any(value is not None for _, value in command.changes)

    # Commands.

    def apply(self, command: TableCommand, requester: Requester) -> CommandResult:
        header = self._header
        if isinstance(command, CloseTable):
            header.is_closed = self._is_header_changed = True
            self.state.write(_SEGMENT, header.revision)
        if header.is_closed or isinstance(command, CloseTable):
            return TableClosed(header.revision)
        if isinstance(command, SkipPast):
            self._skip_to(command.revision + 1)
            return Committed(header.revision, 0)
        if fence := command.fence:
            if (highest := self._highest(fence)) > fence.token:
                return FenceMismatch(highest)
            if highest < fence.token:
                self.state.write(_FENCES + fence.lock.encode(), fence.token)
        return self._commit(command) if isinstance(command, Commit) else self._add(command)

    def on_alarm(self, token: bytes) -> None:
        self._delete(token.decode(), self._header.revision + 1)

    def finish(self) -> None:
        state, header = self.state, self._header
        if self._changes:
            state.rows.put(_history_key(header.revision), row := pack(self._changes))
            header.history_bytes += len(row)
            header.segment_bytes += len(row)
        if header.segment_bytes >= _SEGMENT_BYTES:
            header.segment_bytes = 0
            state.write(_SEGMENT, header.revision)
            self._trim_history()
        if self._changes or self._is_header_changed:
            state.write(_HEADER, header)

    def _skip_to(self, revision: int) -> None:
        if (header := self._header).revision < revision:
            header.is_whole &= not (header.history_bytes or self._changes)
            header.revision = header.oldest = revision
            self._is_header_changed = True

    def _commit(self, command: Commit) -> CommandResult:
        for key, expected in command.conditions:
            stored = self._get(key)
            if (found := stored.revision if stored else 0) != expected:
                return ConditionFailed(key, found, expected)
        revision, deleted = self._header.revision + 1, 0
        expires = command.ttl and self.state.now + command.ttl
        for key, value in command.changes:
            if value is None:
                deleted += self._delete(key, revision)
            else:
                self._set(key, self._get(key), _StoredValue(revision, value, expires))
        return Committed(self._header.revision, deleted)

    def _add(self, command: Add) -> CommandResult:
        stored = self._get(command.key)
        if not _DECIMAL.fullmatch(text := (stored.value or b"") if stored else b"0"):
            return NotACounter("its value is no whole number in decimal text")
        if abs(total := int(text) + command.amount) > MAX_COUNT:
            return NotACounter(f"its total would be past {MAX_COUNT:,}")
        revision, expires = self._header.revision + 1, stored.expires if stored else None
        self._set(command.key, stored, _StoredValue(revision, b"%d" % total, expires))
        return Committed(revision, total)

    def _delete(self, key: str, revision: int) -> bool:
        if stored := self._get(key):
            self._set(key, stored, _StoredValue(revision, None, None))
        return bool(stored)

    def _set(self, key: str, old: _StoredValue | None, new: _StoredValue) -> None:
        state, encoded = self.state, key.encode()
        if old and old.expires:
            state.clear_alarm(old.expires, encoded)
        if new.expires:
            state.set_alarm(new.expires, encoded)
        state.write(_KEYS + encoded, None if new.value is None else new)
        self._header.revision = new.revision
        self._changes.append((key, new))

    def _trim_history(self) -> None:
        header, dropped = self._header, []
        for key, row in self.state.rows.scan(_HISTORY):
            if header.history_bytes - len(row) < HISTORY_BYTES:
                break
            header.history_bytes -= len(row)
            header.oldest = max(header.oldest, _revision_in(key))
            header.is_whole = False
            dropped.append(key)
        for key in dropped:
            self.state.rows.put(key, None)

    def _get(self, key: str) -> _StoredValue | None:
        return self.state.read(_KEYS + key.encode(), _StoredValue)

    def _highest(self, fence: Fence) -> int:
        return self.state.read(_FENCES + fence.lock.encode(), int) or 0

    # Questions.

    def answer(
        self, question: TableQuestion, now: int
    ) -> TablePage | FenceMismatch | Compacted | TableClosed | NotYet:
        if self._header.is_closed:
            return TableClosed(self._header.revision)
        match question:
            case ReadKey():
                return self._read_key(question, now)
            case ReadRange():
                return self._read_range(question, now)
            case ReadChanges():
                return self._read_changes(question, now)

    def _read_key(self, question: ReadKey, now: int) -> TablePage | FenceMismatch:
        if (fence := question.fence) and (highest := self._highest(fence)) != fence.token:
            return FenceMismatch(highest)
        stored = self._get(question.key)
        rows = [_row(question.key, stored, now, keys_only=False)] if stored else []
        return TablePage(self._header.revision, rows)

    def _read_range(self, question: ReadRange, now: int) -> TablePage:
        prefix, start = _KEYS + question.prefix.encode(), _KEYS + question.start.encode()
        rows, room = list[TableRow](), _PAGE_BYTES
        for place, stored in self.state.scan(prefix, _StoredValue, start):
            if room <= 0:
                return TablePage(self._header.revision, rows, more=True)
            key = place.removeprefix(_KEYS).decode()
            rows.append(_row(key, stored, now, keys_only=question.keys_only))
            room -= _weight(key, stored)
        return TablePage(self._header.revision, rows)

    def _read_changes(self, question: ReadChanges, now: int) -> TablePage | Compacted | NotYet:
        header, after = self._header, question.after
        if after is None:
            return TablePage(header.revision, [])
        if not (header.oldest <= after <= header.revision or (header.is_whole and not after)):
            return Compacted(header.oldest, header.revision)
        rows, room, scanned = list[TableRow](), _PAGE_BYTES, 0
        for place, changes in self.state.rows.scan(_HISTORY, _history_key(after + 1)):
            for key, stored in unpack(changes, _Changes):
                if stored.revision > after and key.startswith(question.prefix):
                    rows.append(_row(key, stored, now, keys_only=question.keys_only))
                    room -= _weight(key, stored)
            if room <= 0 or (scanned := scanned + len(changes)) >= _SCAN_BYTES:
                return TablePage(_revision_in(place), rows, more=True)
        if question.wait and not rows and after >= (self.state.read(_SEGMENT, int) or 0):
            return NotYet((_KEYS + question.prefix.encode(), _SEGMENT))
        return TablePage(header.revision, rows)


def _history_key(revision: int) -> bytes:
    return _HISTORY + revision.to_bytes(8)


def _revision_in(history_key: bytes) -> int:
    return int.from_bytes(history_key.removeprefix(_HISTORY))


def _weight(key: str, stored: _StoredValue) -> int:
    return _ROW_WEIGHT + len(key.encode()) + len(stored.value or b"")


def _row(key: str, stored: _StoredValue, now: int, *, keys_only: bool) -> TableRow:
    value = b"" if keys_only and stored.value else stored.value
    return TableRow(key, stored.revision, value, stored.expires and max(stored.expires - now, 0))
