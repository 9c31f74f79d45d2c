"""Commits that do not wait for the disk, on a real file."""

import contextlib
import os

import pytest
import trio

from ringway_overlay.errors import BadInput
from ringway_overlay.world.disk import FolderDisk
from tests.overlay.world.test_database import NOTES, contents, insert, start

FRAME = 24 + 4096


@pytest.fixture
async def database(tmp_path):
    with contextlib.closing(FolderDisk(tmp_path).open_database()) as database:
        await database.run(NOTES.install)
        await database.run(insert(0))
        yield database


def log_of(folder):
    return (folder / "store.db-wal").read_bytes()


def blanked(log, at):
    return log[:at] + bytes(FRAME) + log[at + FRAME :]


async def after_power_cut(folder, log):
    """What a start finds, if this is all of the log that reached the disk."""
    (other := folder / "after").mkdir(exist_ok=True)
    (other / "store.db").write_bytes((folder / "store.db").read_bytes())
    (other / "store.db-wal").write_bytes(log)
    return (await start(other, NOTES))[1]


async def test_a_batch_is_synced_if_any_of_its_work_asks_for_that(database):
    async def modes_of(*syncs):
        modes = []

        def note_mode(db):
            modes.extend(db.execute("PRAGMA synchronous").fetchone())

        async with trio.open_nursery() as nursery:
            for sync in syncs:
                nursery.start_soon(lambda sync=sync: database.run(note_mode, sync=sync))
        return set(modes)

    normal, full = 1, 2
    assert await modes_of(False, False) == {normal}
    assert await modes_of(False, True, False) == {full}
    assert await modes_of(False) == {normal}


async def test_an_unsynced_commit_takes_no_statement_but_its_own(database):
    statements = []
    await database.run(lambda db: db.set_trace_callback(statements.append), sync=False)
    statements.clear()
    await database.run(insert(1), sync=False)
    assert statements == ["BEGIN", "INSERT INTO t VALUES (1)", "COMMIT"]


async def test_a_torn_tail_of_unsynced_commits_opens_as_a_prefix(database, tmp_path):
    rows, synced, ends = [0, 1, bytes(9000), 3, 4], len(log_of(tmp_path)) - FRAME, []
    for row in rows[1:]:
        await database.run(insert(row), sync=False)
        ends.append(len(log_of(tmp_path)))
    log = log_of(tmp_path)
    for at in range(synced, len(log), FRAME):
        prefix = rows[: 1 + sum(end <= at for end in ends)]
        assert await after_power_cut(tmp_path, blanked(log, at)) == prefix
        assert await after_power_cut(tmp_path, log[: at + FRAME // 2]) == prefix
    assert await after_power_cut(tmp_path, log) == rows


async def test_an_unsynced_commit_that_is_lost_after_a_later_sync_is_damage(database, tmp_path):
    unsynced = len(log_of(tmp_path))
    await database.run(insert(1), sync=False)
    await database.run(insert(2))
    with pytest.raises(BadInput, match="damaged"):
        await after_power_cut(tmp_path, blanked(log_of(tmp_path), unsynced))


async def test_no_marker_is_written_without_a_synced_commit_before_it(database, tmp_path):
    await database.run(insert(1), sync=False)
    before = len(log_of(tmp_path))
    await database.run(contents)
    assert len(log_of(tmp_path)) == before
    await database.run(lambda db: db.execute("UPDATE t SET n = n").close())
    log = log_of(tmp_path)
    pages = [int.from_bytes(log[at : at + 4]) for at in range(before, len(log), FRAME)]
    assert [page == 1 for page in pages] == [False, True]


async def test_a_start_syncs_what_a_killed_process_had_not(database, tmp_path, monkeypatch):
    await database.run(insert(1), sync=False)
    log, sizes_synced = log_of(tmp_path), []
    monkeypatch.setattr(os, "fsync", lambda file: sizes_synced.append(os.fstat(file).st_size))
    assert await after_power_cut(tmp_path, log) == [0, 1]
    assert sizes_synced == [len(log)]
