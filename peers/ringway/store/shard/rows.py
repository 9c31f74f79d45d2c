"""One shard's rows, within a transaction: reading them, and writing single changes."""

import itertools
import zlib
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from sqlite3 import Connection, DatabaseError

from ringway.store.shard.records import Change, Found, Version, Write
from ringway.store.shard.vectors import Dot, Vector, beyond
from ringway_overlay.errors import TooLarge

MAX_VERSIONS = 100  # of one key, side by side

PAGE_BYTES = 512 << 10
ROW_OVERHEAD = 256  # so that a page has at most 2,048 rows, and takes little time

_SMALL = 1024  # a value of so few bytes is read with its row, whether or not it is wanted

_SELECT = f"""SELECT key, writer, counter, dies, length(value), rowid,
    checksum, CASE WHEN length(value) <= {_SMALL} THEN value END FROM versions"""
_FIND = f"{_SELECT} WHERE shard = ? AND key = ?"
_Row = tuple[str, bytes, int, float | None, int | None, int, int, bytes | None]


class Budget:
    """The room in one message. Unless it is `strict`, its first value may exceed all of it."""

    def __init__(self, *, values: bool = True, strict: bool = False) -> None:
        self._left = PAGE_BYTES
        self._values = values
        self._strict = strict

    @property
    def spent(self) -> bool:
        return self._left <= 0

    def take_row(self, key: str) -> None:
        self._left -= ROW_OVERHEAD + len(key)

    def take_dot(self) -> None:
        self._left -= ROW_OVERHEAD // 8

    def take_value(self, size: int) -> bool:
        if not self._values or (self._strict and size > self._left):
            return False
        self._left -= size
        self._strict = True
        return True


@dataclass(slots=True)
class Rows:
    db: Connection
    shard: int
    now: float

    def vector(self) -> Vector:
        query = "SELECT writer, counter FROM writers WHERE shard = ?"
        return dict(self.db.execute(query, [self.shard]))

    def reaped(self) -> Vector:
        query = "SELECT writer, reaped FROM writers WHERE shard = ? AND reaped"
        return dict(self.db.execute(query, [self.shard]))

    def counter(self, writer: bytes) -> int:
        query = "SELECT counter FROM writers WHERE shard = ? AND writer = ?"
        return int((self.db.execute(query, [self.shard, writer]).fetchone() or [0])[0])

    def dots(self, key: str) -> list[Dot]:
        query = "SELECT writer, counter FROM versions WHERE shard = ? AND key = ?"
        return self.db.execute(query, [self.shard, key]).fetchall()

    def find(self, key: str, budget: Budget, have: Collection[Dot] = ()) -> Found:
        rows = self.db.execute(_FIND, [self.shard, key])
        return Found(key, tuple([self._version(row, budget, have) for row in rows]))

    def scan(self, prefix: str, after: str | None, budget: Budget) -> list[Found]:
        """Keys in order, dead ones too, until the budget is spent."""
        query = f"{_SELECT} WHERE shard = ? AND key >= ? AND key < CAST(? AS TEXT) ORDER BY key"
        start = prefix if after is None else max(prefix, f"{after}\0")
        rows = self.db.execute(query, [self.shard, start, _end_of(prefix)])
        found = []
        for key, group in itertools.groupby(rows, key=lambda row: row[0]):
            found.append(Found(key, tuple([self._version(row, budget, ()) for row in group])))
            if budget.spent:
                break
        rows.close()
        return found

    def live(self, start: str, prefix: str) -> Iterator[tuple[str, int, float | None]]:
        """The key, size and ttl of each live version under a prefix, in order from a key on."""
        query = """SELECT key, length(value), dies - :now FROM versions
            WHERE shard = :shard AND key >= :start AND key < CAST(:end AS TEXT)
            AND length(value) NOT NULL AND coalesce(dies > :now, TRUE) ORDER BY key"""
        span = {"start": max(start, prefix), "end": _end_of(prefix)}
        return self.db.execute(query, {"now": self.now, "shard": self.shard, **span})

    def values(self, key: str) -> list[tuple[bytes, float | None]]:
        """Each live one, whatever its size, with its ttl."""
        query = """SELECT rowid, dies - :now FROM versions WHERE shard = :shard AND key = :key
            AND length(value) NOT NULL AND coalesce(dies > :now, TRUE)"""
        found = self.db.execute(query, {"now": self.now, "shard": self.shard, "key": key})
        return [(self.value(rowid), ttl) for rowid, ttl in found.fetchall()]

    def replacing(self, key: str, value: bytes | None, ttl: float | None = None) -> Change:
        return Change(key, value, tuple(self.dots(key)), ttl)

    def changed(self, since: Vector, prefix: str, budget: Budget) -> tuple[list[Found], Vector]:
        """Keys that were written after a vector, and the vector that this brings a reader to."""
        found: dict[str, Found] = {}
        position = dict(since)
        query = """SELECT counter, key FROM versions WHERE shard = ? AND writer = ? AND counter > ?
            ORDER BY counter"""
        for writer, last in beyond(self.vector(), since).items():
            for counter, key in self.db.execute(query, [self.shard, writer, since.get(writer, 0)]):
                if budget.spent:
                    return list(found.values()), position
                position[writer] = counter
                if key.startswith(prefix) and key not in found:
                    found[key] = self.find(key, budget)
                else:
                    budget.take_row(key)
            position[writer] = last
        return list(found.values()), position

    def originate(self, writer: bytes, changes: Collection[Change]) -> int:
        """Make a new write, and return its first counter."""
        added: dict[str, int] = {}
        for change in changes:
            added[change.key] = added.get(change.key, 0) + 1
            kept = set(self.dots(change.key)).difference(change.replaces)
            if len(kept) + added[change.key] > MAX_VERSIONS:
                raise TooLarge(f"a key has at most {MAX_VERSIONS} values: replace some of them")
        first = self.counter(writer) + 1
        self._change(writer, first, changes)
        return first

    def apply(self, write: Write) -> bool:
        """Take another replica's write, if it is the next, and all that it needs is here."""
        ready = self.counter(write.writer) == write.first - 1 and all(
            self.counter(writer) >= counter for writer, counter in write.needs.items()
        )
        if ready:
            self._change(write.writer, write.first, write.changes)
        return ready

    def insert(self, dot: Dot, key: str, value: bytes | None, ttl: float | None) -> None:
        dies = self.now if value is None else None if ttl is None else self.now + ttl
        row = [self.shard, *dot, key, dies, _checksum(key, value or b""), value]
        self.db.execute("INSERT INTO versions VALUES (?, ?, ?, ?, ?, ?, ?)", row)

    def remove(self, key: str, dots: Iterable[Dot]) -> None:
        query = "DELETE FROM versions WHERE shard = ? AND writer = ? AND counter = ? AND +key = ?"
        for dot in dots:
            self.db.execute(query, [self.shard, *dot, key])

    def advance(self, vector: Vector) -> None:
        query = """INSERT INTO writers (shard, writer, counter) VALUES (?, ?, ?)
            ON CONFLICT (shard, writer) DO UPDATE SET counter = max(counter, excluded.counter)"""
        for entry in vector.items():
            self.db.execute(query, [self.shard, *entry])

    def note_reaped(self, dots: Iterable[Dot]) -> None:
        query = """INSERT INTO writers VALUES (?, ?, 0, ?)
            ON CONFLICT (shard, writer) DO UPDATE SET reaped = max(reaped, excluded.reaped)"""
        for dot in dots:
            self.db.execute(query, [self.shard, *dot])

    def value(self, rowid: int) -> bytes:
        query = "SELECT key, checksum, value FROM versions WHERE rowid = ?"
        return _checked(*self.db.execute(query, [rowid]).fetchone())

    def _change(self, writer: bytes, first: int, changes: Collection[Change]) -> None:
        for counter, change in enumerate(changes, first):
            self.remove(change.key, change.replaces)
            self.insert((writer, counter), change.key, change.value, change.ttl)
        self.advance({writer: first + len(changes) - 1})

    def _version(self, row: _Row, budget: Budget, have: Collection[Dot]) -> Version:
        key, writer, counter, dies, size, rowid, checksum, small = row
        budget.take_row(key)
        dot, ttl = (writer, counter), None if dies is None else dies - self.now
        if size is None or (ttl is not None and ttl <= 0):
            return Version(dot, live=False)
        if dot in have or not budget.take_value(size):
            return Version(dot, True, None, ttl)
        value = self.value(rowid) if small is None else _checked(key, checksum, small)
        return Version(dot, True, value, ttl)


def _end_of(prefix: str) -> bytes:
    return prefix.encode() + b"\xff"


def _checksum(key: str, value: bytes) -> int:
    return zlib.crc32(value, zlib.crc32(key.encode()))


def _checked(key: str, checksum: int, value: object) -> bytes:
    if not isinstance(value, bytes) or _checksum(key, value) != checksum:
        raise DatabaseError("a value is damaged. Stop the host, and move this file away")
    return value


def reap(db: Connection, before: float, most: int) -> int:
    """Forget some versions of any shard that died before a time, and return how many."""
    query = "SELECT rowid, counter, shard, writer FROM versions WHERE dies < ? LIMIT ?"
    dead = db.execute(query, [before, most]).fetchall()
    db.executemany("DELETE FROM versions WHERE rowid = ?", (row[:1] for row in dead))
    update = "UPDATE writers SET reaped = max(reaped, ?) WHERE shard = ? AND writer = ?"
    db.executemany(update, (row[1:] for row in dead))
    return len(dead)
