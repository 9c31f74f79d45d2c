"""What a database in memory keeps from one process to the next, and the faults of its disk.

Commits that are not synced yet are nested savepoints of one open transaction. Readers see them,
a sync commits the transaction, and a crash first rolls back to one of the savepoints. That leaves
a prefix of whole commits, as a file's log does: SQLite drops a torn commit and all that follow it.
"""

import contextlib
import re
import sqlite3
import weakref
from collections.abc import Iterator
from dataclasses import dataclass
from random import Random

from ringway_overlay.tasks.signal import Signal
from ringway_overlay.world.copy_detection import IDENTITY_SIZE
from ringway_overlay.world.integrity import Damage

# Commits after which the system writes them out by itself. Each savepoint slows every write.
_MOST_UNSYNCED = 64


@dataclass
class _LazyIdentity:
    """It is drawn when first asked for. Exact copies share it, even if they were made before."""

    value: bytes | None = None


class MemoryImage:
    """A SQLite database in memory, of which the latest commits may not be synced."""

    def __init__(self) -> None:
        self.connection: sqlite3.Connection | None = None
        self.is_full = False
        self.is_stalled = False
        self.stall_ended = Signal()
        self._identity = _LazyIdentity()
        self._unsynced = 0

    def connect(self) -> sqlite3.Connection:
        if not self.connection:
            db = sqlite3.connect(":memory:", isolation_level=None, check_same_thread=False)
            db.execute("PRAGMA temp_store = MEMORY")  # there may be no folder for temporary files
            # In a cycle, `__del__` could come after the connection's warning that it is open.
            weakref.finalize(self, db.close).atexit = False
            self.connection = db
        return self.connection

    def identity(self, random: Random) -> bytes:
        self._identity.value = self._identity.value or random.randbytes(IDENTITY_SIZE)
        return self._identity.value

    def mark_restored(self) -> None:
        self._identity = _LazyIdentity()

    def copy(self, *, exact: bool = False) -> "MemoryImage":
        """It has an identity of its own, unless it is `exact`, as a machine's image is."""
        other = MemoryImage()
        if exact:
            other._identity = self._identity
        if content := self._serialize():
            other._load(content)
        return other

    @property
    def unsynced(self) -> int:
        """How many commits a crash could lose. Whoever commits on the connection syncs them."""
        return self._unsynced if self.connection and self.connection.in_transaction else 0

    @contextlib.contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        """A block that ends in an unsynced commit, or is undone if it raises."""
        if self.unsynced >= _MOST_UNSYNCED and not self.is_stalled:
            self.sync()
        db, earlier = self.connect(), self.unsynced
        db.execute("SAVEPOINT unsynced")
        self._unsynced = earlier + 1
        try:
            yield db
        except BaseException as error:
            if earlier and not db.in_transaction:
                raise Damage(f"commits were lost: {error}") from error
            self._undo(1)
            raise

    def forget_empty_commit(self) -> None:
        """The last transaction changed nothing, and so a crash has nothing of it to lose."""
        if self.unsynced:
            self.connect().execute("RELEASE unsynced")
            self._unsynced -= 1

    def sync(self) -> None:
        if self.connection:
            self.connection.commit()

    def crash(self, random: Random) -> None:
        """Keep a prefix of the unsynced commits: none of them, some or all."""
        if self.unsynced:
            self._undo(random.randint(0, self.unsynced))
            self._write_back()

    def flip_bit(self, random: Random, within: bytes | None = None) -> None:
        content = bytearray(self._serialize())
        if not content:
            raise ValueError("the database is empty, and has no bit to flip")
        if within is None:
            at = random.randrange(len(content))
        elif places := [found.start() for found in re.finditer(re.escape(within), content)]:
            at = random.choice(places) + random.randrange(len(within))
        else:
            raise ValueError("no page of the database has those bytes: name a part of a long value")
        content[at] ^= 1 << random.randrange(8)
        self._load(bytes(content))

    def _write_back(self) -> None:
        """SQLite commits no transaction that has met damage, so its commits are lost."""
        try:
            self.sync()
        except sqlite3.DatabaseError:
            self.connect().rollback()

    def _undo(self, commits: int) -> None:
        db = self.connect()
        if commits == self.unsynced or not db.in_transaction:
            db.rollback()
            return
        for _ in range(commits):
            db.execute("ROLLBACK TO unsynced")
            self.forget_empty_commit()

    def _serialize(self) -> bytes:
        """It syncs first, as the system may at any time."""
        self._write_back()
        if self.connection:
            with contextlib.suppress(sqlite3.OperationalError):  # of a database with no pages
                return self.connection.serialize()
        return b""

    def _load(self, content: bytes) -> None:
        """On a new connection, which has cached no page and no statement of the old content."""
        if self.connection:
            self.connection.close()
            self.connection = None
        db = self.connect()
        db.execute("PRAGMA cell_size_check = ON")
        db.deserialize(content)
