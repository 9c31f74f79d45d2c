"""A peer's SQLite database: in a file, where a thread does the work, or in memory.

Work is done in the order in which it was asked for, and callers resume in that order. All that is
waiting shares one transaction, and so one sync. Nobody sees a result before it is committed.
Work may do without the sync. A power cut may then lose its commit, but only with all later commits.

A failure that may pass, such as a full disk, fails only the work that met it. Damage ends all work
for good, since a write could build on it. `integrity` says how damage is found, `schemas` how a
service gets its tables, `copy_detection` how a file notices that it is a copy, and `compaction` how
a file shrinks.
"""

import abc
import contextlib
import errno
import functools
import logging
import shutil
import sqlite3
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from random import Random, SystemRandom
from typing import Any, NoReturn, TypeVar

import trio

from ringway_overlay.errors import BadInput, Unavailable
from ringway_overlay.tasks.signal import Signal
from ringway_overlay.world import compaction
from ringway_overlay.world.copy_detection import FileIdentity
from ringway_overlay.world.integrity import Damage, check_file, check_log, force_sync, mark_log
from ringway_overlay.world.memory_image import MemoryImage
from ringway_overlay.world.schemas import Schema, UnknownFormat, read_versions
from ringway_overlay.world.syncing import sync_file

T = TypeVar("T")

MEMORY_LIMIT = 1 << 30  # bytes of a database in memory

_SMALLEST_FILE = 512  # bytes. SQLite would take a file with none for a new database

_COMPACTION_DELAY = 5.0  # from a write to the search for free pages, which later writes may reuse
_MAX_IDLE_LOG = 8 << 20  # bytes. It exceeds the 4 MiB or so at which SQLite reuses the log

_IF_DAMAGED = "To start empty and copy from other hosts, move it and its -wal away."

# What these say is about the machine, and not about the file's content.
_TRANSIENT_CODES = {
    sqlite3.SQLITE_BUSY,
    sqlite3.SQLITE_CANTOPEN,
    sqlite3.SQLITE_FULL,
    sqlite3.SQLITE_IOERR,
    sqlite3.SQLITE_LOCKED,
    sqlite3.SQLITE_PERM,
    sqlite3.SQLITE_PROTOCOL,
    sqlite3.SQLITE_READONLY,
}

_log = logging.getLogger("ringway")


class DiskFailure(Unavailable):
    """The database could not be read or written, and is as it was."""


@dataclass(slots=True)
class _QueuedWork:
    work: Callable[[sqlite3.Connection], Any]
    sync: bool
    done: bool = False
    result: Any = None
    error: Exception | None = None


class Database(abc.ABC):
    """Runs functions in transactions, in order, and turns SQLite's failures into ours."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.failed = Signal()
        self.damage: str | None = None  # the first that was found
        self.schemas: list[Schema] = []  # that the next work is to install or migrate first
        self._closed = False
        self._checked = False
        self._in_service = False  # from then on, it may fail in work that no program waits for
        self._last_failure = ""
        self._queue: list[_QueuedWork] = []
        self._turn = trio.StrictFIFOLock()

    @property
    @abc.abstractmethod
    def exists(self) -> bool: ...

    @abc.abstractmethod
    def identity(self) -> bytes:
        """16 bytes that outlast restarts and crashes, and differ in a copy of the database.

        It is to be called from within some work, and is as durable as that work's commit.
        """

    def room(self, connection: sqlite3.Connection) -> int:
        """How many more bytes it can take. It is to be called from within some work."""
        page, used, free = (
            connection.execute(f"PRAGMA {name}").fetchone()[0]
            for name in ("page_size", "page_count", "freelist_count")
        )
        return int(self._room_to_grow(page * used) + page * free)

    async def load(self, work: Callable[[sqlite3.Connection], T]) -> T:
        """Run a service's first work on a database that exists, once the file has been checked.

        It raises `BadInput` if the file will never do, and `DiskFailure` if a later try may.
        """

        def check_and_work(connection: sqlite3.Connection) -> T:
            try:
                if not self._checked:
                    read_versions(connection)
                    check_file(connection)
                    self._checked = True
                return self._after_migrating(work, connection)
            except sqlite3.Error as error:
                if _may_pass(error) or _shows_damage(error):
                    raise
                raise Damage(error) from None  # such as a column whose name has changed

        refusal = f"cannot open {self.name}, and left it as it is"
        try:
            return await self._run(check_and_work, sync=True)
        except UnknownFormat as error:
            raise BadInput(f"{refusal}: {error}") from None
        except DiskFailure as failure:
            if not self.damage:
                reason = str(failure).removeprefix(f"{self.name}: ")
                raise DiskFailure(f"cannot open {self.name} for now: {reason}") from None
            damaged = BadInput(f"{refusal}: it is damaged ({self.damage})")
            damaged.add_note(_IF_DAMAGED)
            raise damaged from None

    async def run(self, work: Callable[[sqlite3.Connection], T], *, sync: bool = True) -> T:
        """Do all of the work or none. It may be run twice, and once begun is not cancelled.

        With `sync` off, the commit is durable only once a later synced commit has changed a row.
        """
        return await self._run(functools.partial(self._after_migrating, work), sync=sync)

    def _after_migrating(
        self, work: Callable[[sqlite3.Connection], T], db: sqlite3.Connection
    ) -> T:
        for schema in self.schemas:
            schema.install(db)
        return work(db)

    async def _run(self, work: Callable[[sqlite3.Connection], T], *, sync: bool) -> T:
        await trio.lowlevel.checkpoint_if_cancelled()
        self._queue.append(job := _QueuedWork(work, sync))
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
    async def _transact(self, batch: list[_QueuedWork]) -> None: ...

    async def _complete(self, batch: list[_QueuedWork]) -> None:
        try:
            self._check_open()
            await self._transact(batch)
            self._in_service, self.schemas = True, []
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
        if self.damage:
            raise DiskFailure(self._damage_report())

    def _explained(self, error: Exception) -> Exception:
        if _shows_damage(error):
            self.damage = repr(str(error))[1:-1]  # which may quote any bytes of the file
            failure = self._damage_report()
        elif _may_pass(error) or type(error) in (sqlite3.OperationalError, sqlite3.DatabaseError):
            failure = f"{self.name}: {getattr(error, 'strerror', None) or error}"
        else:
            return error
        if self._in_service and failure != self._last_failure:
            _log.warning("%s", failure)
        self._last_failure = failure
        self.failed.notify()
        return DiskFailure(failure)

    def _damage_report(self) -> str:
        return f"{self.name} is damaged ({self.damage}), and no longer used. {_IF_DAMAGED}"


def _result_code(error: Exception) -> int:
    """SQLite's primary one, or 0 for an error that Python raised."""
    return int(getattr(error, "sqlite_errorcode", 0)) & 0xFF


def _may_pass(error: Exception) -> bool:
    return isinstance(error, OSError) or _result_code(error) in _TRANSIENT_CODES


def _shows_damage(error: Exception) -> bool:
    code = _result_code(error)
    return (
        code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)
        # The last two are how Python reports a message, or a column, that is not UTF-8.
        or isinstance(error, Damage | UnicodeDecodeError)
        or (isinstance(error, sqlite3.OperationalError) and not code)
    )


def _do_work(connection: sqlite3.Connection, batch: list[_QueuedWork]) -> None:
    try:
        for job in batch:
            job.result = job.work(connection)
    except (sqlite3.Error, UnicodeDecodeError) as error:
        # A cursor that a traceback kept would keep the file locked, even once it is closed.
        traceback.clear_frames(error.__traceback__)
        raise


class FileDatabase(Database):
    """A database in a file with a write-ahead log. A thread runs each transaction."""

    def __init__(self, path: Path) -> None:
        super().__init__(str(path))
        self._path = path
        self._log_path = path.with_name(f"{path.name}-wal")
        self._draft_path = path.with_name(f"{path.name}-new")
        self._connection: sqlite3.Connection | None = None  # made when it is first needed
        self._identity: FileIdentity | None = None
        self._is_syncing = True  # the connection's present setting
        self._busy = False
        self._written = trio.Event()  # since the last search for free pages

    @property
    def exists(self) -> bool:
        return self._path.exists()

    def identity(self) -> bytes:
        assert self._connection, "it is called from within some work"
        self._identity = self._identity or FileIdentity(self._path, self._connection)
        return self._identity.value

    async def load(self, work: Callable[[sqlite3.Connection], T]) -> T:
        is_first = not self._checked
        result = await super().load(work)
        if is_first:
            with contextlib.suppress(DiskFailure):  # the file is as it was, for the next start
                await self._between_transactions(self._rewrite_if_old)
            self._written.set()
        return result

    async def keep_compact(self) -> NoReturn:
        """Shrink the file and its log after deletes, in steps between which other work is done."""
        while True:
            await self._written.wait()
            await trio.sleep(_COMPACTION_DELAY)
            self._written = trio.Event()
            with contextlib.suppress(DiskFailure):  # the next write brings another try
                await self._compact()

    async def _compact(self) -> None:
        if is_due := await self.run(compaction.is_worth_vacuuming):
            began = trio.current_time()
            while await self.run(compaction.vacuum_step):
                await trio.sleep(trio.current_time() - began)  # which leaves half the disk's time
                began = trio.current_time()

        def empty_log(connection: sqlite3.Connection) -> None:
            if is_due or self._log_path.stat().st_size > _MAX_IDLE_LOG:
                compaction.empty_log(connection)

        await self._between_transactions(empty_log)

    def _rewrite_if_old(self, connection: sqlite3.Connection) -> None:
        self._draft_path.unlink(missing_ok=True)  # of a rewrite that a crash cut short
        if compaction.can_vacuum(connection):
            return
        self._set_syncing(connection, True)
        if not compaction.rewrite(connection, self._draft_path):
            _log.warning("%s cannot shrink until a start finds room for twice its data", self.name)

    async def _between_transactions(self, work: Callable[[sqlite3.Connection], None]) -> None:
        async with self._turn:
            self._check_open()
            assert self._connection, "some work has been done"
            try:
                await self._in_thread(functools.partial(work, self._connection))
            except (OSError, sqlite3.Error) as error:
                raise self._explained(error) from None

    def close(self) -> None:
        self._closed = True
        if (connection := self._connection) and not self._busy:
            self._connection = None
            # If this fails, the last stamp stays in force.
            with contextlib.closing(connection), contextlib.suppress(OSError, sqlite3.Error):
                self._renew_stamp_at_close(connection)

    def _renew_stamp_at_close(self, connection: sqlite3.Connection) -> None:
        if self._identity and not self.damage and self._identity.is_due_at_close(connection):
            self._set_syncing(connection, True)
            with connection:
                connection.execute("BEGIN")
                self._identity.renew(connection)
            self._identity.note_commit(renewed=True, synced=True)

    def _room_to_grow(self, size: int) -> int:
        return shutil.disk_usage(self._path).free

    async def _transact(self, batch: list[_QueuedWork]) -> None:
        if await self._in_thread(functools.partial(self._transact_now, batch)):
            self._written.set()

    async def _in_thread(self, work: Callable[[], T]) -> T:
        self._busy = True
        try:
            return await trio.to_thread.run_sync(work)
        finally:
            self._busy = False
            if self._closed:
                self.close()

    def _transact_now(self, batch: list[_QueuedWork]) -> bool:
        """Return whether any row has changed."""
        connection = self._connection = self._connection or self._connect()
        sync, changes, renewed = any(job.sync for job in batch), connection.total_changes, False
        self._set_syncing(connection, sync)
        with connection:
            connection.execute("BEGIN")
            _do_work(connection, batch)
            identity = self._identity
            if identity and identity.is_due(writing=connection.total_changes != changes):
                identity.renew(connection)
                renewed = True
            synced = sync and connection.total_changes != changes and force_sync(connection)
        if identity:
            identity.note_commit(renewed=renewed, synced=synced)
        if synced:
            # The commit stands, even if the disk has no room for the marker.
            with contextlib.suppress(sqlite3.OperationalError):
                self._set_syncing(connection, False)
                mark_log(connection)
        return connection.total_changes != changes

    def _set_syncing(self, connection: sqlite3.Connection, syncing: bool) -> None:
        if syncing != self._is_syncing:
            connection.execute(f"PRAGMA synchronous = {'FULL' if syncing else 'NORMAL'}")
            self._is_syncing = syncing

    def _connect(self) -> sqlite3.Connection:
        if not self._path.exists():
            self._create()
        if self._path.stat().st_size < _SMALLEST_FILE:
            raise Damage("it is empty, or has been cut short")
        check_log(self._log_path)
        if self._log_path.exists():
            # A killed process leaves unsynced commits, which a service would take for durable.
            with self._log_path.open("ab") as log:
                sync_file(log.fileno())
        return _open_file(self._path)

    def _create(self) -> None:
        """Under another name, so that no crash leaves an empty file: that can only be damage."""
        draft = self._draft_path
        self._log_path.unlink(missing_ok=True)  # of a database that was moved away
        draft.unlink(missing_ok=True)
        draft.touch(mode=0o600)  # SQLite gives its other files the same mode
        with contextlib.closing(sqlite3.connect(draft)) as connection:
            compaction.enable_vacuum(connection)
        _open_file(draft).close()
        draft.replace(self._path)  # SQLite syncs the folder with its first commit


def _open_file(path: Path) -> sqlite3.Connection:
    connection = sqlite3.connect(path, isolation_level=None, check_same_thread=False)
    with contextlib.ExitStack() as on_failure:
        on_failure.callback(connection.close)
        connection.execute("PRAGMA temp_store = MEMORY")  # there may be no folder for such files
        # Nobody else opens it, and so the log needs no index in shared memory.
        connection.execute("PRAGMA locking_mode = EXCLUSIVE")
        try:
            connection.execute("PRAGMA synchronous = FULL")  # the first to read the file
        except sqlite3.Error as error:
            raise (error if _may_pass(error) else Damage(error)) from None
        connection.execute("PRAGMA fullfsync = ON")
        connection.execute("PRAGMA journal_mode = WAL")
        connection.execute(f"PRAGMA journal_size_limit = {64 << 20}")
        connection.execute("PRAGMA cache_size = -128")  # kB: the system caches the file too
        connection.execute("PRAGMA cell_size_check = ON")
        on_failure.pop_all()
    return connection


class MemoryDatabase(Database):
    """A database in a `MemoryImage`.

    With a `sync_time` and a seeded `random` it stands for a disk: a sync takes that long, and
    `close` is a power cut, which may lose any commit that is not synced yet.
    """

    def __init__(
        self, memory: MemoryImage, sync_time: float = 0.0, random: Random | None = None
    ) -> None:
        super().__init__("the database in memory")
        self._memory = memory
        self._sync_time = sync_time
        self._is_simulated = random is not None
        self._random = random or SystemRandom()
        self._identity: bytes | None = None

    @property
    def exists(self) -> bool:
        return self._connection is not None

    @property
    def _connection(self) -> sqlite3.Connection | None:
        return self._memory.connection

    def identity(self) -> bytes:
        self._identity = self._identity or self._memory.identity(self._random)
        return self._identity

    def room(self, connection: sqlite3.Connection) -> int:
        return 0 if self._memory.is_full else super().room(connection)

    def close(self) -> None:
        if not self._closed:
            self._closed = True
            self._memory.crash(self._random)
            self._memory.stall_ended.notify()

    def run_now(self, work: Callable[[sqlite3.Connection], T], *, writes: bool) -> T | None:
        memory = self._memory
        is_slow = self._sync_time or memory.is_stalled or memory.is_full or memory.unsynced
        if self._turn.locked() or (writes and is_slow):
            return None
        self._check_open()
        connection = memory.connect()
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

    async def _transact(self, batch: list[_QueuedWork]) -> None:
        memory = self._memory
        with memory.transaction() as connection:
            before = _count_changes(connection)
            _do_work(connection, batch)
            changed = _count_changes(connection) != before
            if changed and memory.is_full:
                raise OSError(errno.ENOSPC, "database or disk is full")
        if not changed:
            memory.forget_empty_commit()
        elif any(job.sync for job in batch):
            await self._sync()
        elif not self._is_simulated:
            memory.sync()

    async def _sync(self) -> None:
        if self._sync_time:
            await trio.sleep(self._sync_time)
        while self._memory.is_stalled and not self._closed:
            await self._memory.stall_ended.wait()
        self._check_open()
        self._memory.sync()


def _count_changes(connection: sqlite3.Connection) -> tuple[int, int]:
    """Of rows, and of tables' definitions."""
    ((schema_version,),) = connection.execute("PRAGMA schema_version")
    return connection.total_changes, schema_version
