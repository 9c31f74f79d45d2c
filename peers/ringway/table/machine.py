"""A table's state machine: keys in order, each with the revision of its last change.

Every command that changes something takes the next revision, and so does each expiry. The latest
changes are also kept in order, as a history for watches, in one row for each entry of the log.
"""

import re
from collections.abc import Iterable, Iterator
from typing import Any

import msgspec

from ringway.raft import EPOCH_SPAN, MachineState, NotYet, Requester, StateMachine
from ringway.table.protocol import (
    MAX_COMMIT,
    MAX_COUNT,
    MAX_VALUE,
    Add,
    CommandResult,
    Commit,
    Committed,
    Compacted,
    ConditionFailed,
    Fence,
    Fenced,
    NotACounter,
    ReadChanges,
    ReadKey,
    ReadRange,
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
_ROW_WEIGHT = 64  # bytes that a row counts for in a page, beside its key and its value

_HEADER, _SEGMENT, _KEYS, _HISTORY, _FENCES = b"t", b"s", b"k", b"h", b"f"
_DECIMAL = re.compile(rb"\s*[-+]?[0-9]{1,19}\s*")


class _TableHeader(msgspec.Struct, array_like=True):
    revision: int = 0
    oldest: int = 0  # the history has every change after this revision
    is_whole: bool = True  # and no change came before those
    history_bytes: int = 0
    segment_bytes: int = 0


class _StoredValue(Message, frozen=True, gc=False):
    revision: int
    value: bytes | None  # None only in the history
    expires: int | None


_Changes = list[tuple[str, _StoredValue]]


def check_size(command: Commit) -> None:
    size = sum(len(key.encode()) for key, _ in command.conditions)
    for key, value in command.changes:
        if len(value or b"") > MAX_VALUE:
            limit = f"at most {MAX_VALUE:,} bytes, not {len(value or b''):,}"
            raise TooLarge(f"a value in a consistent bucket is {limit}")
        size += len(key.encode()) + len(value or b"")
    if size > MAX_COMMIT:
        raise TooLarge(f"a commit is at most {MAX_COMMIT:,} bytes, not {size:,}")


class TableMachine(StateMachine):
    """A subclass says who may use it."""

    command_type = TableCommand
    question_type = TableQuestion

    def __init__(self, state: MachineState) -> None:
        super().__init__(state)
        self._header = header = state.read(_HEADER, _TableHeader) or _TableHeader()
        self._changes: _Changes = []
        # A watcher of an earlier epoch may have seen changes that a recovery has lost.
        if is_new_epoch := header.revision < (first := state.epoch * EPOCH_SPAN):
            header.is_whole &= not header.revision
            header.revision = header.oldest = first
        self._is_new_epoch = is_new_epoch

    @classmethod
    def needs_room(cls, command: Any) -> bool:
        return isinstance(command, Add) or any(value is not None for _, value in command.changes)

    # Commands.

    def apply(self, command: TableCommand, requester: Requester) -> CommandResult:
        if fence := command.fence:
            if (highest := self._highest(fence)) > fence.token:
                return Fenced(highest)
            if highest < fence.token:
                self.state.write(_FENCES + fence.lock.encode(), fence.token)
        return self._commit(command) if isinstance(command, Commit) else self._add(command)

    def on_alarm(self, token: bytes) -> None:
        if stored := self._get(key := token.decode()):
            self._set(key, stored, _StoredValue(self._header.revision + 1, None, None))

    def finish(self) -> None:
        state, header = self.state, self._header
        if self._changes:
            state.rows.put(_HISTORY + header.revision.to_bytes(8), row := pack(self._changes))
            header.history_bytes += len(row)
            header.segment_bytes += len(row)
        if header.segment_bytes >= _SEGMENT_BYTES:
            header.segment_bytes = 0
            state.write(_SEGMENT, header.revision)
            self._trim_history()
        if self._changes or self._is_new_epoch:
            state.write(_HEADER, header)

    def _commit(self, command: Commit) -> CommandResult:
        for key, expected in command.conditions:
            if (found := stored.revision if (stored := self._get(key)) else 0) != expected:
                return ConditionFailed(key, found, expected)
        revision, deleted = self._header.revision + 1, 0
        expires = command.ttl and self.state.now + command.ttl
        for key, value in command.changes:
            if (stored := self._get(key)) or value is not None:
                deleted += value is None
                self._set(
                    key, stored, _StoredValue(revision, value, None if value is None else expires)
                )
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
            header.oldest = max(header.oldest, int.from_bytes(key[1:]))
            header.is_whole = False
            dropped.append(key)
        for key in dropped:
            self.state.rows.put(key, None)

    def _get(self, key: str) -> _StoredValue | None:
        return self.state.read(_KEYS + key.encode(), _StoredValue)

    def _highest(self, fence: Fence) -> int:
        return self.state.read(_FENCES + fence.lock.encode(), int) or 0

    # Questions.

    def answer(self, question: TableQuestion, now: int) -> TablePage | Fenced | Compacted | NotYet:
        if isinstance(question, ReadKey):
            if (
                question.fence
                and (highest := self._highest(question.fence)) != question.fence.token
            ):
                return Fenced(highest)
            stored = self._get(question.key)
            rows = [_row(question.key, stored, now, keys_only=False)] if stored else []
            return TablePage(self._header.revision, rows)
        if isinstance(question, ReadRange):
            return self._read_range(question, now)
        return self._read_changes(question, now)

    def _read_range(self, question: ReadRange, now: int) -> TablePage:
        prefix, start = _KEYS + question.prefix.encode(), _KEYS + question.start.encode()
        rows, room = list[TableRow](), _PAGE_BYTES
        for key, stored in self.state.scan(prefix, _StoredValue, start):
            if room <= 0:
                return TablePage(self._header.revision, rows, more=True)
            rows.append(_row(key[1:].decode(), stored, now, keys_only=question.keys_only))
            room -= _ROW_WEIGHT + len(key) + len(stored.value or b"")
        return TablePage(self._header.revision, rows)

    def _read_changes(self, question: ReadChanges, now: int) -> TablePage | Compacted | NotYet:
        header, after = self._header, question.after
        if after is None:
            return TablePage(header.revision, [])
        if not (header.oldest <= after <= header.revision or (header.is_whole and not after)):
            return Compacted(header.oldest, header.revision)
        rows, room = list[TableRow](), _PAGE_BYTES
        for key, row in self.state.rows.scan(_HISTORY, _HISTORY + (after + 1).to_bytes(8)):
            changes = _matching(unpack(row, _Changes), question.prefix, after)
            rows += (_row(*each, now, keys_only=question.keys_only) for each in changes)
            if (room := room - len(row)) <= 0:
                return TablePage(int.from_bytes(key[1:]), rows, more=True)
        if question.wait and not rows and after >= (self.state.read(_SEGMENT, int) or 0):
            return NotYet((_KEYS + question.prefix.encode(), _SEGMENT))
        return TablePage(header.revision, rows)


def _matching(
    changes: Iterable[tuple[str, _StoredValue]], prefix: str, after: int
) -> Iterator[tuple[str, _StoredValue]]:
    return (each for each in changes if each[1].revision > after and each[0].startswith(prefix))


def _row(key: str, stored: _StoredValue, now: int, *, keys_only: bool) -> TableRow:
    value = b"" if keys_only and stored.value else stored.value
    return TableRow(key, stored.revision, value, stored.expires and max(stored.expires - now, 0))
