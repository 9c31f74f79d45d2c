"""The faults of a simulated machine's disk."""

import contextlib
from random import Random

import pytest
import trio

from ringway_overlay.errors import BadInput
from ringway_overlay.world import DiskFailure
from ringway_overlay.world.disk import MemoryDisk
from ringway_overlay.world.replay import simulate
from tests.overlay.world.test_database import NOTES, contents, insert
from tests.seeds import shifted

SEEDS = [shifted(n) for n in range(80)]


async def booted(world):
    process = world.boot()
    await process.database.run(NOTES.install)
    await process.database.run(insert(0))
    return process, process.database, process.machine.disk


async def after_crash(world, process):
    process.crash()
    return await world.boot(process.machine).database.run(contents)


async def write_in_vain(database, row):
    with pytest.raises(DiskFailure, match="closed"):
        await database.run(insert(row))


@pytest.mark.parametrize("sync_time", [0.004, 0.0])
def test_a_crash_keeps_a_seeded_prefix_of_the_unsynced_commits(sync_time):
    def fail(db):
        insert(-1)(db)
        raise KeyError

    async def main(world):
        process, database, _ = await booted(world)
        began = trio.current_time()
        for n in (1, 3, 5):
            await database.run(lambda db, n=n: (insert(n)(db), insert(n + 1)(db)), sync=False)
            with pytest.raises(KeyError):
                await database.run(fail)
            assert await database.run(contents) == list(range(n + 2))
        assert trio.current_time() == began
        return tuple(await after_crash(world, process))

    kept = [simulate(main, seed, sync_time=sync_time) for seed in SEEDS]
    assert set(kept) == {tuple(range(n)) for n in (1, 3, 5, 7)}
    assert [simulate(main, seed, sync_time=sync_time) for seed in SEEDS[:10]] == kept[:10]


def test_a_sync_makes_all_earlier_commits_durable():
    async def main(world):
        process, database, _ = await booted(world)
        for n in range(1, 100):
            await database.run(insert(n), sync=False)
        await database.run(insert(100))
        return await after_crash(world, process)

    assert all(simulate(main, seed) == list(range(101)) for seed in SEEDS[:5])


def test_a_commit_whose_sync_a_crash_interrupts_may_survive_unacknowledged():
    async def main(world):
        process, database, _ = await booted(world)
        await database.run(insert(1), sync=False)
        async with trio.open_nursery() as nursery:
            nursery.start_soon(write_in_vain, database, 2)
            await trio.sleep(world.conditions.sync_time / 2)
            return tuple(await after_crash(world, process))

    assert {simulate(main, seed) for seed in SEEDS} == {(0,), (0, 1), (0, 1, 2)}


@pytest.mark.parametrize("sync_time", [0.004, 0.0])
def test_a_full_disk_fails_writes_and_serves_reads_until_it_has_room(sync_time):
    async def main(world):
        process, database, disk = await booted(world)
        disk.is_full = True
        assert database.run_now(insert(-1), writes=True) is None
        for sync in (True, False):
            with pytest.raises(DiskFailure, match="disk is full"):
                await database.run(insert(-1), sync=sync)
        with pytest.raises(OSError, match="No space"):
            await disk.write("contacts", b"lost")
        assert (await database.run(contents), await database.run(database.room)) == ([0], 0)
        disk.is_full = False
        await database.run(insert(1))
        assert await database.run(database.room) > 0
        return await after_crash(world, process)

    assert simulate(main, shifted(0), sync_time=sync_time) == [0, 1]


@pytest.mark.parametrize("sync_time", [0.004, 0.0])
def test_a_stalled_sync_holds_up_the_work_behind_it_until_the_disk_resumes(sync_time):
    async def main(world):
        async def note(work):
            done.append(await database.run(work))

        (_, database, disk), done = await booted(world), []
        disk.stall()
        await database.run(insert(1), sync=False)
        async with trio.open_nursery() as nursery:
            for work in (insert(2), contents):
                nursery.start_soon(note, work)
                await trio.sleep(60)
            done_in_stall = len(done)
            disk.resume()
        return done_in_stall, done

    assert simulate(main, shifted(0), sync_time=sync_time) == (0, [None, [0, 1, 2]])


def test_a_crash_ends_the_wait_for_a_stalled_sync():
    async def main(world):
        process, database, disk = await booted(world)
        disk.stall()
        async with trio.open_nursery() as nursery:
            nursery.start_soon(write_in_vain, database, 1)
            await trio.sleep(60)
            return await after_crash(world, process)

    assert simulate(main, shifted(0)) in ([0], [0, 1])


def bits_between(one, other):
    return (int.from_bytes(one) ^ int.from_bytes(other)).bit_count()


@pytest.mark.parametrize("moment", ["down", "unsynced", "syncing"])
def test_a_flip_can_be_aimed_at_a_value(moment):
    value = b"the value to damage"

    async def main(world):
        process, database, disk = await booted(world)
        async with trio.open_nursery() as nursery:
            nursery.start_soon(lambda: database.run(insert(value), sync=moment != "unsynced"))
            await trio.sleep(world.conditions.sync_time * (0.5 if moment == "syncing" else 2))
            if moment == "down":
                process.crash()
                database = world.boot(process.machine).database
            disk.flip_bit(world.random, within=value)
        await database.run(insert(1), sync=False)
        return await database.run(contents)

    first, damaged, last = simulate(main, shifted(0))
    assert (first, bits_between(damaged, value), last) == (0, 1, 1)


def test_a_flip_anywhere_changes_one_bit_and_is_at_worst_a_clear_error():
    async def main(world):
        process, _, disk = await booted(world)
        sound, refusals = disk.copy(), 0
        for _ in range(300):
            process.machine.disk = disk = sound.copy()
            before = disk.memory.connection.serialize()
            disk.flip_bit(world.random, within=world.random.choice([None, before[:108]]))
            assert bits_between(before, disk.memory.connection.serialize()) == 1
            with contextlib.closing(world.boot(process.machine).database) as database:
                try:
                    await database.load(contents)
                    await database.run(insert(1))
                except (BadInput, DiskFailure):
                    refusals += 1
        return refusals

    assert 0 < simulate(main, shifted(0)) < 300


async def test_a_flip_with_nothing_to_hit_is_refused():
    disk = MemoryDisk()
    with pytest.raises(ValueError, match="empty"):
        disk.flip_bit(Random(0))
    await disk.open_database().run(NOTES.install)
    with pytest.raises(ValueError, match="no page"):
        disk.flip_bit(Random(0), within=b"never stored")
