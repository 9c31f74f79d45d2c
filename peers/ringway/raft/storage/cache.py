"""A write-back cache of a state machine's keyspace, with which most entries need no disk.

It knows rows, and also where there are none, or a machine could neither add a key nor scan without
asking the disk. Its keys are kept in order, and each is marked if no row lies between it and the
next. A key that is known to have no row can be among them, to begin or end such a gap.

The invariant: every key whose row differs from the disk's is in the cache, or in a marked gap. So
the disk is right about all the rest, and can be read at any time without being written first.

It is used in attempts. One that has no disk raises `NotCached` when it needs one, and the next
attempt begins by undoing it. Only one thread has the cache at a time.
"""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Iterator

from ringway.raft.storage.keyspace import END, Keyspace, after_prefix, size_of

CACHE_BYTES = 4 << 20  # past which a cache is emptied, once it is saved

_KEY_BYTES = 200  # of memory for a cached key, beside its own bytes and its value's
_ACCESS_BYTES = 1024  # that the use of a row counts for in an attempt's budget, beside its value


class NotCached(Exception):
    """The attempt needs the disk, or is too long to be made outside the disk's thread."""


class CachedKeyspace:
    def __init__(self) -> None:
        self.growth = 0  # bytes on the disk, by this attempt
        self.changed: dict[bytes, bytes | None] = {}  # by this attempt, each with its value before
        self.unsaved: set[bytes] = set()  # the keys that earlier attempts have changed
        self._disk: Keyspace | None = None
        self._budget = 0.0
        self.clear()

    def clear(self) -> None:
        assert not self.unsaved, "the disk has it all"
        self.size = 0  # bytes of memory
        self._rows: dict[bytes, bytes | None] = {b"": None, END: None}
        self._keys = [*self._rows]
        self._gaps: set[bytes] = set()  # the keys after which there is no row until the next key

    # Attempts.

    def begin(self, disk: Keyspace | None, budget: float = math.inf) -> None:
        """The budget is in bytes of rows that are read."""
        for key, value in self.changed.items():
            self._set(key, value)
        self.changed, self.growth, self._disk, self._budget = {}, 0, disk, budget

    def save(self) -> None:
        """Write all changes to this attempt's disk."""
        assert self._disk, "the attempt has a disk"
        for key in sorted(self.unsaved.union(self.changed)):
            self._disk.overwrite(key, self._rows.get(key))
        self._disk.flush()

    def commit(self) -> None:
        """The attempt stands. If it had a disk, so does the transaction in which it was saved."""
        if self._disk:
            self.unsaved = set()
        else:
            self.unsaved.update(self.changed)
        self.changed, self._disk = {}, None

    # As a keyspace.

    def get(self, key: bytes) -> bytes | None:
        if (value := self._rows.get(key)) is None and key not in self._rows:
            at = bisect_left(self._keys, key)
            if self._keys[at - 1] not in self._gaps:
                value = self._fetch(key, self._keys[at])
        self._spend(value)
        return value

    def put(self, key: bytes, value: bytes | None) -> None:
        """None deletes."""
        old = self.get(key)
        self.growth += size_of(key, value) - size_of(key, old)
        self.changed.setdefault(key, old)
        self._set(key, value)

    def scan(self, prefix: bytes = b"", start: bytes = b"") -> Iterator[tuple[bytes, bytes]]:
        """The rows under a prefix, from a key on. Nothing may be written until the scan is left."""
        key, end = max(prefix, start), after_prefix(prefix)
        while key < end:
            at = bisect_right(self._keys, key)
            following, is_gap = self._keys[at], self._keys[at - 1] in self._gaps
            self._spend(value := self._rows.get(key))
            if value is not None:
                yield key, value
            for row in () if is_gap else self._read(key, following):
                if row[0] >= end:
                    return
                yield row
            key = following

    def _spend(self, value: bytes | None) -> None:
        self._budget -= _ACCESS_BYTES + len(value or b"")
        if self._budget < 0:
            raise NotCached

    def _fetch(self, key: bytes, following: bytes) -> bytes | None:
        """If the key has no row, later keys are likely to be added too, so its gap is found."""
        if not self._disk:
            raise NotCached
        self._add(key, value := self._disk.get(key))
        if value is None:
            if (stored := self._disk.key_after(key)) >= following:
                self._gaps.add(key)
            elif (end := _just_before(stored)) > key:
                self._add(end, None)
                self._gaps.add(key)
        return value

    def _read(self, key: bytes, following: bytes) -> Iterator[tuple[bytes, bytes]]:
        """The uncached rows from a key up to the next that is cached. A long scan is not kept."""
        if not self._disk:
            raise NotCached
        for found, value in self._disk.between(key + b"\0" * (key in self._rows), following):
            if self.size < 2 * CACHE_BYTES:
                self._add(found, value)
                if found != key:
                    self._mark_gap(key)
            key = found
            yield found, value
        if self.size < 2 * CACHE_BYTES:
            self._mark_gap(key)

    def _mark_gap(self, key: bytes) -> None:
        self._add(key, None)
        self._gaps.add(key)

    def _add(self, key: bytes, value: bytes | None) -> None:
        """Unless the key is cached. It splits any gap that it is in."""
        if key not in self._rows:
            self._keys.insert(at := bisect_left(self._keys, key), key)
            self._rows[key] = value
            self.size += _KEY_BYTES + len(key) + len(value or b"")
            if self._keys[at - 1] in self._gaps:
                self._gaps.add(key)

    def _set(self, key: bytes, value: bytes | None) -> None:
        """A deleted key joins the gaps on its two sides, so that a queue leaves nothing behind."""
        if key not in self._rows:
            self._add(key, None)
        self.size += len(value or b"") - len(self._rows[key] or b"")
        self._rows[key] = value
        if value is None and key in self._gaps:
            at = bisect_left(self._keys, key)
            if self._keys[at - 1] in self._gaps:
                del self._keys[at], self._rows[key]
                self._gaps.remove(key)
                self.size -= _KEY_BYTES + len(key)


def _just_before(key: bytes) -> bytes:
    return key[:-1] + bytes([key[-1] - 1]) + END if key[-1] else key[:-1]
