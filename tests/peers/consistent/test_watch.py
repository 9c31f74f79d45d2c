"""Watches of consistent buckets: every change in order, or word that the history has gone."""

import pytest
import trio

from ringway import BadInput, HistoryGone, Unavailable
from ringway.table import machine
from tests.peers.consistent.scenarios import (
    GROUP,
    bucket_of,
    group_names,
    lose_majority,
    replace_leader,
    together,
)
from tests.peers.pubsub.scenarios import on_swarm


@pytest.fixture
def short_history(monkeypatch):
    monkeypatch.setattr(machine, "HISTORY_BYTES", 4000)
    monkeypatch.setattr(machine, "_SEGMENT_BYTES", 500)
    monkeypatch.setattr(machine, "_PAGE_BYTES", 300)


async def take(changes, count):
    entries = [await changes.receive() for _ in range(count)]
    return [(each.revision, each.key, None if each.deleted else each.value) for each in entries]


async def is_quiet(changes):
    with trio.move_on_after(5) as silence:
        await changes.receive()
    return silence.cancelled_caught


@on_swarm(3)
async def test_a_watch_begins_now_after_a_revision_or_with_the_current_entries(swarm):
    bucket, watched = bucket_of(swarm.peers[0]), bucket_of(await swarm.client())
    await bucket.put("a/2", b"1")
    await bucket.commit({"a/1": b"2", "b": b"2", "a/3": b"2"})
    await bucket.delete("a/3")
    past = [(1, "a/2", b"1"), (2, "a/1", b"2"), (2, "a/3", b"2"), (3, "a/3", None)]
    async with (
        watched.watch("a/") as now,
        watched.watch("a/", after=0) as whole,
        watched.watch("a/", after=2) as recent,
        watched.watch("a/", current=True) as current,
    ):
        await bucket.put("b", b"4")
        await bucket.put("a/1", b"5")
        for changes, first in (now, []), (whole, past), (recent, past[3:]), (current, past[1::-1]):
            assert await take(changes, len(first) + 1) == [*first, (5, "a/1", b"5")]
            assert await is_quiet(changes)


@on_swarm(1)
async def test_a_watch_after_a_revision_that_has_not_come_is_refused(swarm):
    bucket = bucket_of(swarm.peers[0])
    for message in "no bucket named b", "has no revision 7 yet: its latest is 1":
        with pytest.raises(BadInput, match=message):
            async with bucket.watch(after=7):
                pass
        await bucket.put("k", b"")


@pytest.mark.parametrize("consistent", [True, None])
@on_swarm(3)
async def test_a_watch_can_come_before_its_bucket_and_misses_nothing(swarm, consistent):
    async with (await swarm.client()).bucket("b", consistent=consistent).watch() as changes:
        await trio.sleep(30)
        assert await group_names(swarm) == ["root"]

        async def write():
            await bucket_of(swarm.peers[0]).put("k", b"v")
            await bucket_of(swarm.peers[0]).delete("k")

        began = trio.current_time()
        first, second, _ = await together([take(changes, 1), take(changes, 1), write()])
        assert sorted(first + second) == [(1, "k", b"v"), (2, "k", None)]
        assert trio.current_time() - began < 5


@on_swarm(3)
async def test_a_sharded_bucket_that_is_opened_with_a_write_quorum_can_be_watched(swarm):
    bucket = swarm.peers[0].bucket("b", write=3)
    async with bucket.watch() as changes:
        await bucket.put("k", b"v")
        assert await take(changes, 1) == [(None, "k", b"v")]


@on_swarm(3, loss=0.03)
async def test_a_watch_gives_each_change_once_through_crashes_and_cancelled_reads(swarm, world):
    bucket = bucket_of(await swarm.client())
    await bucket.create()

    async def write():
        for _ in range(30):
            await bucket.put("k", b"v")
            await bucket.delete("k")

    async def crash():
        for _ in range(2):
            await trio.sleep(2)
            await swarm.settle_groups()
            await replace_leader(swarm)

    async def read(changes):
        seen = []
        while len(seen) < 60:
            with trio.move_on_after(world.random.choice([0, 0.01, 0.2])):
                seen += await take(changes, 1)
        return seen

    async with bucket_of(await swarm.client()).watch() as changes:
        seen, _, _ = await together([read(changes), write(), crash()])
        assert seen == [(n, "k", b"v" if n % 2 else None) for n in range(1, 61)]
        assert await is_quiet(changes)


@on_swarm(3)
async def test_a_watch_of_quiet_keys_outlasts_the_history_of_busy_ones(swarm, short_history):
    bucket = bucket_of(swarm.leader())
    await bucket.create()
    async with bucket_of(await swarm.client()).watch("quiet") as changes:
        for _ in range(60):
            await bucket.put("busy", bytes(200))
        await replace_leader(swarm)
        revision = await bucket_of(swarm.peers[0]).put("quiet", b"v")
        assert await take(changes, 1) == [(revision, "quiet", b"v")]


@on_swarm(1)
async def test_a_slow_reader_gets_an_unbroken_run_and_then_hears_that_history_has_gone(
    swarm, short_history
):
    bucket = bucket_of(swarm.peers[0])
    await bucket.create()
    async with bucket.watch() as changes:
        for _ in range(60):
            await bucket.put("k", bytes(200))
        assert await take(changes, 1) == [(1, "k", bytes(200))]
        for _ in range(2):
            with pytest.raises(HistoryGone, match="after revision 1 are no longer kept"):
                await changes.receive()


@on_swarm(1)
async def test_a_watch_from_any_revision_gets_every_delete_or_is_refused(swarm, short_history):
    bucket, history, refused = bucket_of(swarm.peers[0]), [], []
    for _ in range(30):
        history.append((await bucket.put("k", bytes(200)), "k", bytes(200)))
        history.append((await bucket.commit({"k": None}), "k", None))
    for after in range(60):
        try:
            async with bucket.watch(after=after) as changes:
                assert await take(changes, 60 - after) == history[after:]
        except HistoryGone:
            refused.append(after)
    assert 10 < len(refused) < 50
    assert refused == [*range(len(refused))]


@on_swarm(3)
async def test_a_watch_reports_a_lost_majority_and_goes_on_once_it_is_back(swarm):
    bucket = bucket_of(await swarm.client())
    await bucket.create()
    await swarm.settle_groups()
    async with bucket.watch() as changes:
        dead = await lose_majority(swarm)
        with pytest.raises(Unavailable, match="no majority"):
            await changes.receive()
        await swarm.restart(dead[0])
        await bucket.put("k", b"v")
        assert await take(changes, 1) == [(1, "k", b"v")]


@on_swarm(3)
async def test_a_recovery_ends_a_watch_and_gives_no_revision_twice(swarm):
    await bucket_of(swarm.peers[0]).put("k", b"v")
    await swarm.settle_groups()
    bucket = bucket_of(survivor := swarm.leader(GROUP))
    await lose_majority(swarm)
    await trio.sleep(15)
    await survivor.recover()
    with pytest.raises(HistoryGone):
        async with bucket.watch(after=1):
            pass
    async with bucket.watch(current=True) as changes:
        revision = await bucket.put("k", b"w", if_revision=1)
        assert await take(changes, 2) == [(1, "k", b"v"), (revision, "k", b"w")]
    assert revision > 10**13
    assert await survivor.bucket("new").add("n") == 1


@on_swarm(1)
async def test_closing_a_watch_or_its_peer_ends_the_reads_of_other_tasks(swarm):
    bucket = bucket_of(client := await swarm.client())
    await bucket.create()

    async def read_all(changes):
        assert [each async for each in changes] == []

    async with trio.open_nursery() as nursery, bucket.watch() as changes:
        nursery.start_soon(read_all, changes)
        await trio.sleep(1)
    with pytest.raises(BadInput, match="closed"):
        await changes.receive()
    async with bucket.watch() as changes:
        await swarm.leave(client)
        with pytest.raises(Unavailable, match="closed"):
            await changes.receive()
