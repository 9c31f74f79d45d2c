"""A database keeps its identity through all that a host lives through, and a copy gets another."""

import contextlib
import shutil
import sqlite3
import subprocess
import sys
from pathlib import Path

import pytest

from ringway.network.state_folder import open_state
from ringway_overlay.world.disk import FolderDisk, MemoryDisk
from ringway_overlay.world.replay import simulate
from tests.overlay.world.test_database import NOTES, insert
from tests.seeds import shifted

FORMAT_1 = Path(__file__).parents[2] / "peers" / "format-1" / "networks" / "kept" / "host"

# It dies as the given function of `FileIdentity` returns, or else after its last commit.
KILLED_PROCESS = """
import os, sys, pathlib, trio
from ringway_overlay.world.copy_detection import FileIdentity
from ringway_overlay.world.disk import FolderDisk

folder, sync, fatal = sys.argv[1:]
if fatal:
    function = getattr(FileIdentity, fatal)
    setattr(FileIdentity, fatal, lambda *a, **k: (function(*a, **k), os._exit(9)))

async def main():
    database = FolderDisk(pathlib.Path(folder)).open_database()
    await database.load(lambda _: database.identity())
    await database.run(lambda db: db.execute("INSERT INTO t VALUES (1)").close(), sync=bool(sync))
    os._exit(9)

trio.run(main)
"""


@contextlib.asynccontextmanager
async def running(disk):
    with contextlib.closing(disk.open_database()) as database:
        database.schemas = [NOTES]
        identity = await database.run(lambda _: database.identity())
        await database.run(insert(1))
        yield database, identity


async def identity_of(disk):
    """From a whole run, which writes."""
    async with running(FolderDisk(disk) if isinstance(disk, Path) else disk) as (_, identity):
        return identity


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "state").mkdir()
    return tmp_path / "state"


def shell(command, folder):
    if not shutil.which(command.split()[0]):
        pytest.skip(f"{command.split()[0]} is not installed")
    subprocess.run(["sh", "-ec", command], cwd=folder.parent, check=True)


async def test_restarts_and_a_rename_keep_the_identity_and_leave_one_private_stamp(folder):
    first = await identity_of(folder)
    assert await identity_of(folder) == first
    renamed = folder.rename(folder.with_name("renamed [1]"))
    assert await identity_of(renamed) == first
    assert [path.stat().st_mode & 0o777 for path in renamed.iterdir()] == [0o600] * 2


@pytest.mark.parametrize(("sync", "fatal"), [("yes", ""), ("", ""), ("yes", "renew")])
async def test_a_crash_keeps_the_identity(folder, sync, fatal):
    first = await identity_of(folder)
    command = [sys.executable, "-c", KILLED_PROCESS, folder, sync, fatal]
    assert subprocess.run(command, check=False).returncode == 9  # noqa: ASYNC221
    if not sync:  # a power cut takes the commit too
        (folder / "store.db-wal").unlink()
    assert await identity_of(folder) == first


@pytest.mark.parametrize(
    "command",
    [
        "cp -r state copy",
        "cp -a state copy",
        "tar cf state.tar state; mkdir copy; tar xf state.tar -C copy --strip-components 1",
        "rsync -a state/ copy",
        "mkdir copy; cp -a state/store.db copy",
    ],
)
async def test_a_copy_gets_a_lasting_identity_of_its_own(folder, command):
    first, copy = await identity_of(folder), folder.with_name("copy")
    shell(command, folder)
    assert await identity_of(copy) == await identity_of(copy) != first
    assert await identity_of(folder) == first


@pytest.mark.parametrize("taken", ["between runs", "during the last run"])
@pytest.mark.parametrize(
    "restore",
    [
        "rm -r state; cp -a backup state",
        "cp -a backup/. state",
        "cp backup/store.db state",
        "cp -a backup/store.db* state",
        "mv backup/store.db state",
        "rsync -a --inplace --delete --checksum backup/ state",
    ],
)
async def test_a_backup_that_is_put_back_gets_another_identity(folder, restore, taken):
    first, backup = await identity_of(folder), folder.with_name("backup")
    if taken == "between runs":
        shutil.copytree(folder, backup)
    async with running(FolderDisk(folder)) as (database, _):
        if not backup.exists():
            shutil.copytree(folder, backup)
        await database.run(insert(2))
    shell(restore, folder)
    assert await identity_of(folder) != first


async def test_a_new_database_in_an_old_folder_gets_another_identity(folder):
    first = await identity_of(folder)
    (folder / "store.db").unlink()
    assert await identity_of(folder) != first


async def test_an_identity_that_was_first_seen_by_work_that_failed_is_kept(folder):
    def fail(_):
        raise KeyError(database.identity())

    with contextlib.closing(FolderDisk(folder).open_database()) as database:
        with pytest.raises(KeyError) as failure:
            await database.run(fail)
        seen = await database.run(lambda _: database.identity())
    assert failure.value.args[0] == seen == await identity_of(folder)


async def test_a_run_that_only_reads_writes_nothing(folder):
    first = await identity_of(folder)
    before = {path: path.read_bytes() for path in folder.iterdir()}
    with contextlib.closing(FolderDisk(folder).open_database()) as database:
        assert await database.load(lambda _: database.identity()) == first
    assert {path: path.read_bytes() for path in folder.iterdir()} == before


async def test_a_state_folder_can_be_marked_as_restored(folder):
    with open_state(folder) as state:
        state.mark_restored()
        first = await identity_of(state.disk)
        state.mark_restored()
        async with running(state.disk) as (_, second):
            state.mark_restored()
        third = await identity_of(state.disk)
    assert len({first, second, third}) == 3
    assert await identity_of(folder) == third


async def test_a_folder_of_format_1_gets_an_identity_and_keeps_its_rows(folder):
    def versions():
        with contextlib.closing(sqlite3.connect(folder / "store.db")) as db:
            return db.execute("SELECT * FROM versions").fetchall()

    shutil.copytree(FORMAT_1, folder, dirs_exist_ok=True)
    before = versions()
    assert await identity_of(folder) == await identity_of(folder)
    assert versions() == before != []


async def test_only_an_exact_copy_of_a_disk_in_memory_keeps_its_identity():
    disk = MemoryDisk()
    early_image = disk.copy(exact=True)
    first, image = await identity_of(disk), disk.copy(exact=True)
    assert await identity_of(early_image) == await identity_of(image) == first
    image.mark_restored()
    assert len({first, await identity_of(image), await identity_of(disk.copy())}) == 3
    assert await identity_of(disk) == first


def test_simulated_identities_follow_from_the_seed_and_take_none_of_the_worlds_randomness():
    async def main(world):
        async def identity_on(machine):
            database = world.boot(machine).database
            return await database.run(lambda _: database.identity())

        one, other = world.add_machine(), world.add_machine()
        state = world.random.getstate()
        found = [await identity_on(one), await identity_on(other)]
        assert await identity_on(one) == found[0]
        one.disk = one.disk.copy()
        found.append(await identity_on(one))
        assert world.random.getstate() == state
        return found

    found = simulate(main, shifted(0))
    assert (simulate(main, shifted(0)), len(set(found))) == (found, 3)
