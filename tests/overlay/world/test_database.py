import contextlib
import functools
import sqlite3
import threading

import pytest
import trio

from ringway_overlay.errors import BadInput
from ringway_overlay.world import DiskFailure
from ringway_overlay.world.disk import FolderDisk, MemoryDisk
from ringway_overlay.world.schemas import Schema, read_versions


def create(db):
    db.execute("CREATE TABLE t (n)")


def insert(n):
    return lambda db: db.execute("INSERT INTO t VALUES (?)", [n]).close()


def contents(db):
    return [n for (n,) in db.execute("SELECT n FROM t")]


@pytest.fixture(params=["file", "memory"])
async def database(request, tmp_path):
    disk = FolderDisk(tmp_path) if request.param == "file" else MemoryDisk()
    with contextlib.closing(disk.open_database()) as database:
        assert not database.exists
        await database.run(create)
        yield database


async def test_work_that_waits_together_shares_a_commit_and_resumes_in_order(database):
    statements, asked, resumed = [], [], []

    async def write(n):
        asked.append(n)
        await database.run(insert(n))
        resumed.append(n)

    await database.run(lambda db: db.set_trace_callback(statements.append))
    async with trio.open_nursery() as nursery:
        for n in range(50):
            nursery.start_soon(write, n)
    assert statements.count("COMMIT") <= 3
    assert resumed == asked == await database.run(contents)


async def test_work_that_fails_leaves_nothing_and_harms_no_other(database):
    def fail(db):
        insert(-1)(db)
        raise KeyError

    async def expect_failure():
        with pytest.raises(KeyError):
            await database.run(fail)

    async with trio.open_nursery() as nursery:
        nursery.start_soon(database.run, insert(1))
        nursery.start_soon(expect_failure)
        nursery.start_soon(database.run, insert(2))
    assert sorted(await database.run(contents)) == [1, 2]


async def test_a_full_disk_is_a_clear_error_and_destroys_nothing(database):
    await database.run(insert(1))
    await database.run(lambda db: db.execute("PRAGMA max_page_count = 5").fetchall())
    with pytest.raises(DiskFailure, match="disk is full"):
        await database.run(insert(bytes(100_000)))
    await database.run(insert(2))
    assert await database.run(contents) == [1, 2]


async def test_a_file_is_private_synced_and_worked_on_off_the_event_loop(tmp_path):
    def look(db):
        modes = [db.execute(f"PRAGMA {p}").fetchone()[0] for p in ("journal_mode", "synchronous")]
        return modes, threading.current_thread()

    with contextlib.closing(FolderDisk(tmp_path).open_database()) as database:
        await database.run(create)
        modes, thread = await database.run(look)
        assert {path.stat().st_mode & 0o777 for path in tmp_path.iterdir()} == {0o600}
    assert modes == ["wal", 2]
    assert thread is not threading.current_thread()
    with contextlib.closing(sqlite3.connect(tmp_path / "store.db")) as db:
        assert contents(db) == []


async def test_work_in_memory_needs_no_task_unless_other_work_is_ahead():
    def fail(db):
        insert(-1)(db)
        raise KeyError

    database = MemoryDisk().open_database()
    await database.run(create)
    with pytest.raises(KeyError):
        database.run_now(fail, writes=True)
    assert database.run_now(contents, writes=False) == []
    async with trio.open_nursery() as nursery:
        for n in range(3):
            nursery.start_soon(database.run, insert(n))
        while not (seen := contents(database._connection)):
            await trio.lowlevel.checkpoint()
        # They are committed, but their callers have yet to hear of it.
        assert (len(seen), database.run_now(contents, writes=False)) == (3, None)


NOTES = Schema("notes", [["CREATE TABLE t (n)"]])
LATER_NOTES = Schema("notes", [*NOTES.migrations, ["INSERT INTO t VALUES (2)"]])
VOTES = Schema("votes", [["CREATE TABLE votes (term)"]])


async def start(folder, *schemas):
    with contextlib.closing(FolderDisk(folder).open_database()) as database:
        for schema in schemas:
            await database.load(schema.install)
        return await database.run(lambda db: (read_versions(db), contents(db)))


async def test_each_service_migrates_its_own_tables_once(tmp_path):
    assert await start(tmp_path, NOTES, VOTES) == ({"notes": 1, "votes": 1}, [])
    for _ in range(2):
        assert await start(tmp_path, LATER_NOTES) == ({"notes": 2, "votes": 1}, [2])
    with pytest.raises(BadInput, match="notes has format 2") as refusal:
        await start(tmp_path, NOTES)
    assert not hasattr(refusal.value, "__notes__")


@pytest.mark.parametrize("change", ["ALTER TABLE t ADD m", "UPDATE services SET version = 0"])
async def test_a_schema_that_has_changed_is_damage(tmp_path, change):
    await start(tmp_path, NOTES)
    with contextlib.closing(sqlite3.connect(tmp_path / "store.db")) as db, db:
        db.execute(change)
    with pytest.raises(BadInput, match=r"(?s)damaged.*move it"):
        await start(tmp_path, NOTES)


async def test_a_locked_database_is_unavailable_only_for_now(tmp_path, monkeypatch):
    await start(tmp_path, NOTES)
    monkeypatch.setattr(sqlite3, "connect", functools.partial(sqlite3.connect, timeout=0))
    with contextlib.closing(sqlite3.connect(tmp_path / "store.db")) as other:
        other.execute("BEGIN EXCLUSIVE")
        with pytest.raises(DiskFailure, match=r"for now: database is locked$"):
            await start(tmp_path, NOTES)
    assert await start(tmp_path, NOTES) == ({"notes": 1}, [])


async def test_work_needs_no_folder_for_temporary_files(database):
    assert await database.run(lambda db: db.execute("PRAGMA temp_store").fetchall()) == [(2,)]


async def test_the_log_of_a_database_that_was_moved_away_is_not_replayed(tmp_path):
    log = tmp_path / "store.db-wal"
    with contextlib.closing(FolderDisk(tmp_path).open_database()) as database:
        await database.run(LATER_NOTES.install)
        logged = log.read_bytes()
    (tmp_path / "store.db").unlink()
    log.write_bytes(logged)
    assert await start(tmp_path, NOTES) == ({"notes": 1}, [])
