"""A peer's SQLite database: in a file, where a thread does the work, or in memory.

Work is done in the order in which it was asked for, and callers resume in that order. All that is
waiting shares one transaction, and so one sync. Nobody sees a result before it is committed.
"""

import abc
import logging
import shutil
import sqlite3
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import trio

from ringway_overlay.errors import Unavailable
from ringway_overlay.world.tasks import Signal

T = TypeVar("T")

MEMORY_LIMIT = 1 << 30

_log = logging.getLogger("ringway")


class DiskFailure(Unavailable):
    """The database could not be read or written, and is as it was."""


@dataclass(slots=True)
class _Job:
    work: Callable[[sqlite3.Connection], Any]
    done: bool = False
    result: Any = None
    error: Exception | None = None


class Database(abc.ABC):
    def __init__(self, name: str) -> None:
        self.name = name
        self.failed = Signal()
        self._connection: sqlite3.Connection | None = None  # made when it is first needed
        self._closed = False
        self._in_service = False  # from then on, it may fail in work that no program waits for
        self._last_failure = ""
        self._queue: list[_Job] = []
        self._turn = trio.StrictFIFOLock()

    @property
    @abc.abstractmethod
    def exists(self) -> bool: ...

    def room(self, connection: sqlite3.Connection) -> int:
        """How many more bytes it can take. It is to be called from within some work."""
        page, used, free = (
            connection.execute(f"PRAGMA {name}").fetchone()[0]
            for name in ("page_size", "page_count", "freelist_count")
        )
        return int(self._room_to_grow(page * used) + page * free)

    async def run(self, work: Callable[[sqlite3.Connection], T]) -> T:
        """Do all of the work or none. It may be run twice, and once begun is not cancelled."""
        await trio.lowlevel.checkpoint_if_cancelled()
        self._queue.append(job := _Job(work))
        with trio.CancelScope(shield=True):
            async with self._turn:
                if not job.done:
                    batch, self._queue = self._queue, []
                    await self._complete(batch)
        if job.error:
            raise job.error
        result: T = job.result
        return result

    def run_now(self, work: Callable[[sqlite3.Connection], T], *, writes: bool) -> T | None:
        """For a caller with no task. None, with nothing done, if it would have to wait."""
        return None

    @abc.abstractmethod
    def close(self) -> None:
        """Refuse all further work, as a crash would."""

    @abc.abstractmethod
    def _room_to_grow(self, size: int) -> int: ...

    @abc.abstractmethod
    async def _transact(self, batch: list[_Job]) -> None: ...

    async def _complete(self, batch: list[_Job]) -> None:
        try:
            self._check_open()
            await self._transact(batch)
            self._in_service = True
        except Exception as error:  # noqa: BLE001 - it is raised to the job's own caller
            if len(batch) > 1:  # the others may succeed without the one that failed
                for job in batch:
                    await self._complete([job])
            else:
                batch[0].error = self._explained(error)
        for job in batch:
            job.done = True

    def _check_open(self) -> None:
        if self._closed:
            raise DiskFailure(f"{self.name} is closed")

    def _explained(self, error: Exception) -> Exception:
        if not isinstance(error, OSError | sqlite3.OperationalError) and (
            type(error) is not sqlite3.DatabaseError
        ):
            return error
        failure = f"{self.name}: {getattr(error, 'strerror', None) or error}"
        if self._in_service and failure != self._last_failure:
            _log.warning("%s", failure)
        self._last_failure = failure
        self.failed.notify()
        return DiskFailure(failure)


def _connect(path: Path | str) -> sqlite3.Connection:
    return sqlite3.connect(path, isolation_level=None, check_same_thread=False)


def _begin(connection: sqlite3.Connection, batch: list[_Job]) -> None:
    connection.execute("BEGIN")
    for job in batch:
        job.result = job.work(connection)


class FileDatabase(Database):
    def __init__(self, path: Path) -> None:
        super().__init__(str(path))
        self._path = path
        self._busy = False

    @property
    def exists(self) -> bool:
        return self._path.exists()

    def close(self) -> None:
        self._closed = True
        if self._connection and not self._busy:
            self._connection.close()

    def _room_to_grow(self, size: int) -> int:
        return shutil.disk_usage(self._path).free

    async def _transact(self, batch: list[_Job]) -> None:
        self._busy = True
        try:
            await trio.to_thread.run_sync(self._transact_now, batch)
        finally:
            self._busy = False
            if self._closed:
                self.close()

    def _transact_now(self, batch: list[_Job]) -> None:
        connection = self._connection = self._connection or self._connect()
        with connection:
            _begin(connection, batch)

    def _connect(self) -> sqlite3.Connection:
        if not self._path.exists():
            self._path.touch(mode=0o600)  # SQLite gives its other files the same mode
        elif not self._path.stat().st_size:
            _log.warning("%s is empty: if it held data, only other hosts have that now", self.name)
        connection = _connect(self._path)
        try:
            # Nobody else opens it, and so the log needs no index in shared memory.
            connection.execute("PRAGMA locking_mode = EXCLUSIVE")
            connection.execute("PRAGMA journal_mode = WAL")
            connection.execute("PRAGMA synchronous = FULL")
            connection.execute("PRAGMA fullfsync = ON")
            connection.execute(f"PRAGMA journal_size_limit = {64 << 20}")
            connection.execute("PRAGMA cache_size = -128")  # kB: the system caches the file too
        except sqlite3.Error:
            connection.close()
            raise
        return connection


class Memory:
    """What a database in memory keeps from one process to the next."""

    def __init__(self) -> None:
        self.connection: sqlite3.Connection | None = None

    def connect(self) -> sqlite3.Connection:
        self.connection = self.connection or _connect(":memory:")
        return self.connection

    def copy(self) -> "Memory":
        other = Memory()
        if self.connection:
            self.connection.backup(other.connect())
        return other

    def __del__(self) -> None:
        if self.connection:
            self.connection.close()


class MemoryDatabase(Database):
    """With a `sync_time` it stands for a disk: a commit takes that long, and a crash undoes it."""

    def __init__(self, memory: Memory, sync_time: float = 0.0) -> None:
        super().__init__("the database in memory")
        self._memory = memory
        self._sync_time = sync_time

    @property
    def exists(self) -> bool:
        return self._memory.connection is not None

    def close(self) -> None:
        if self._connection and not self._closed:
            self._connection.rollback()
        self._closed = True

    def run_now(self, work: Callable[[sqlite3.Connection], T], *, writes: bool) -> T | None:
        if self._turn.locked() or (writes and self._sync_time):
            return None
        self._check_open()
        connection = self._connection = self._memory.connect()
        try:
            if not writes:  # nothing can come between its statements
                return work(connection)
            with connection:
                connection.execute("BEGIN")
                return work(connection)
        except sqlite3.Error as error:
            raise self._explained(error) from None

    def _room_to_grow(self, size: int) -> int:
        return MEMORY_LIMIT - size

    async def _transact(self, batch: list[_Job]) -> None:
        connection = self._connection = self._memory.connect()
        changes = connection.total_changes
        try:
            _begin(connection, batch)
        except Exception:
            connection.rollback()
            raise
        if self._sync_time and connection.total_changes > changes:
            await trio.sleep(self._sync_time)
            self._check_open()
        connection.commit()
