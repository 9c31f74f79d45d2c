"""An ordered map of bytes in the host's database, in which every row has a checksum.

A replica's log is one keyspace, and its state machine's data is another. So checksums, snapshots,
quotas and the return of disk space are written once, for every service.

The checksum covers the keyspace and the key too, so a row that is found is the right one. That a
row is missing is confirmed by a second index, as `world.integrity` explains.
"""

import zlib
from collections.abc import Iterator
from sqlite3 import Connection
from typing import Any

from ringway_overlay.world.integrity import Damage, MirroredQuery

TABLES = (
    "CREATE TABLE raft_rows (keyspace INTEGER NOT NULL, key BLOB NOT NULL, value BLOB NOT NULL)",
    "CREATE UNIQUE INDEX raft_rows_by_key ON raft_rows (keyspace, key)",
    "CREATE INDEX raft_rows_mirror ON raft_rows (keyspace, key)",
)

END = b"\xff"  # every key sorts before it

_ROW_OVERHEAD, _KEY_COPIES = 40, 3  # what a row takes on the disk, beside its value
_CHECKSUM_SIZE = 4

_GET = """SELECT
    (SELECT value FROM raft_rows INDEXED BY raft_rows_by_key WHERE keyspace = ?1 AND key = ?2),
    (SELECT 1 FROM raft_rows INDEXED BY raft_rows_mirror WHERE keyspace = ?1 AND key = ?2)"""
_AFTER = "WHERE keyspace = ?1 AND key > ?2 ORDER BY key LIMIT 1"
_KEY_AFTER = f"""SELECT
    (SELECT key FROM raft_rows INDEXED BY raft_rows_by_key {_AFTER}),
    (SELECT key FROM raft_rows INDEXED BY raft_rows_mirror {_AFTER})"""
_RANGE = "WHERE keyspace = ? AND key >= ? AND key < ? ORDER BY key"
_SCAN = MirroredQuery(
    f"SELECT key, value FROM raft_rows INDEXED BY raft_rows_by_key {_RANGE}",
    f"SELECT key FROM raft_rows INDEXED BY raft_rows_mirror {_RANGE}",
)
_PUT = """INSERT INTO raft_rows VALUES (?, ?, ?)
    ON CONFLICT (keyspace, key) DO UPDATE SET value = excluded.value"""
_DELETE = "DELETE FROM raft_rows WHERE keyspace = ? AND key = ?"


class DamagedRow(Exception):
    """It costs one replica, and not the whole database, so it is no `Damage`."""


def seal(keyspace: int, key: bytes, value: bytes) -> bytes:
    return zlib.crc32(value, zlib.crc32(key, keyspace)).to_bytes(_CHECKSUM_SIZE) + value


def unseal(keyspace: int, key: Any, sealed: Any) -> bytes:
    """Damage can change a column's type too."""
    if type(key) is bytes and type(sealed) is bytes:
        value = sealed[_CHECKSUM_SIZE:]
        if zlib.crc32(value, zlib.crc32(key, keyspace)) == int.from_bytes(sealed[:_CHECKSUM_SIZE]):
            return value
    raise DamagedRow("a row has a wrong checksum")


def size_of(key: bytes, value: bytes | None) -> int:
    return 0 if value is None else _ROW_OVERHEAD + _KEY_COPIES * len(key) + len(value)


class Keyspace:
    """One keyspace, during one transaction. Writes wait in memory for `flush`, or for a scan."""

    def __init__(self, db: Connection, id: int) -> None:
        self.growth = 0  # bytes, by `put`
        self._db, self._id = db, id
        self._known: dict[bytes, bytes | None] = {}
        self._unwritten: dict[bytes, bytes | None] = {}

    def get(self, key: bytes) -> bytes | None:
        if key not in self._known:
            sealed, is_mirrored = self._db.execute(_GET, (self._id, key)).fetchone()
            if sealed is None and is_mirrored:
                raise Damage("a table differs from its index")
            self._known[key] = None if sealed is None else unseal(self._id, key, sealed)
        return self._known[key]

    def key_after(self, key: bytes) -> bytes:
        """Of the rows that have been flushed. `END` if there is none."""
        found, copy = self._db.execute(_KEY_AFTER, (self._id, key)).fetchone()
        if found != copy or not isinstance(found, bytes | None):
            raise Damage("a table differs from its index")
        return found or END

    def put(self, key: bytes, value: bytes | None) -> None:
        """None deletes."""
        self.growth += size_of(key, value) - size_of(key, self.get(key))
        self.overwrite(key, value)

    def overwrite(self, key: bytes, value: bytes | None) -> None:
        """As `put`, for a caller that does not need `growth`. It reads nothing."""
        self._known[key] = self._unwritten[key] = value

    def scan(self, prefix: bytes = b"", start: bytes = b"") -> Iterator[tuple[bytes, bytes]]:
        """The rows under a prefix, from a key on. Nothing may be written until the scan is left."""
        return self.between(max(prefix, start), after_prefix(prefix))

    def between(self, start: bytes, end: bytes) -> Iterator[tuple[bytes, bytes]]:
        self.flush()
        for key, sealed in _SCAN.rows(self._db, (self._id, start, end)):
            yield key, unseal(self._id, key, sealed)

    def flush(self) -> None:
        id, rows, self._unwritten = self._id, self._unwritten.items(), {}
        if kept := [(id, key, seal(id, key, value)) for key, value in rows if value is not None]:
            self._db.executemany(_PUT, kept)
        if len(kept) < len(rows):
            self._db.executemany(_DELETE, [(id, key) for key, value in rows if value is None])

    def damaged_rows(self) -> list[int]:
        """Check every row, and return the row ids of those that fail."""
        damaged, query = [], "SELECT rowid, key, value FROM raft_rows WHERE keyspace = ?"
        for rowid, key, sealed in self._db.execute(query, [self._id]):
            try:
                unseal(self._id, key, sealed)
            except DamagedRow:
                damaged.append(rowid)
        return damaged

    def drop_damaged_rows(self) -> None:
        rowids = [(each,) for each in self.damaged_rows()]
        self._db.executemany("DELETE FROM raft_rows WHERE rowid = ?", rowids)

    def drop_some(self, most: int) -> bool:
        """Delete so many rows, and return whether any may be left."""
        query = """DELETE FROM raft_rows
            WHERE rowid IN (SELECT rowid FROM raft_rows WHERE keyspace = ? LIMIT ?)"""
        return self._db.execute(query, (self._id, most)).rowcount == most


def keyspaces_in(db: Connection) -> Iterator[int]:
    id, query = -1, "SELECT min(keyspace) FROM raft_rows WHERE keyspace > ?"
    while (id := db.execute(query, [id]).fetchone()[0]) is not None:
        yield id


def after_prefix(prefix: bytes) -> bytes:
    """The first key past all those that start with the prefix."""
    stem = prefix.rstrip(END)
    return stem[:-1] + bytes([stem[-1] + 1]) if stem else END
