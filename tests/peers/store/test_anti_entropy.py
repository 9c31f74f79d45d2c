"""Replicas that fell behind: by a write, by a large copy, or past the reaping of deletions."""

import pytest
import trio

from ringway.store.shard import replica_set, rows
from tests.peers.pubsub.scenarios import on_swarm

from .scenarios import by_rank, replicas_of, shard, until_healthy, value


@pytest.fixture
def short_retention(monkeypatch):
    monkeypatch.setattr(replica_set, "TOMBSTONE_RETENTION", 20.0)


async def stored(host, key="k"):
    """The rows of a key's shard on one host's disk."""
    query = "SELECT key, value FROM versions WHERE shard = ? ORDER BY key"
    replica = replicas_of(host).get(shard(key))
    return await replica.run(lambda rows: rows.db.execute(query, [rows.shard]).fetchall())


@on_swarm(3)
async def test_a_holder_that_missed_a_write_gets_it_though_nobody_reads(swarm):
    first, _, third = by_rank(swarm)
    await first.bucket("b").put("k", b"old")
    await swarm.kill(third)
    await first.bucket("b").put("k", b"new")
    third = await swarm.restart(third)
    await trio.sleep(10)
    assert await stored(third) == [("k", b"new")]


@on_swarm(3)
async def test_a_read_repairs_its_quorum_before_it_returns(swarm):
    first, *others = by_rank(swarm)
    await first.bucket("b").put("k", b"old", write=3)
    replica = replicas_of(first).get(shard("k"))
    dots = await replica.run(lambda rows: rows.dots("k"))
    await replica.write([rows.Change("k", b"partial", tuple(dots))])
    assert await value(first) == b"partial"
    await swarm.kill(first)
    assert [await value(host) for host in others] == [b"partial"] * 2


@pytest.mark.parametrize("everywhere", [False, True])
@pytest.mark.parametrize("recreated", [False, True])
@on_swarm(3)
async def test_a_replica_that_returns_after_the_reaping_revives_nothing(
    swarm, short_retention, everywhere, recreated
):
    first, second, away = swarm.peers
    bucket = first.bucket("b", everywhere=everywhere)
    for key in "{k}gone", "{k}kept":
        await bucket.put(key, b"old")
    await trio.sleep(10)
    await swarm.kill(away)
    await bucket.delete("{k}gone")
    await trio.sleep(40)
    assert await replicas_of(first).storage.database.run(tombstones) == 0
    if recreated:
        await bucket.put("{k}gone", b"new")
    away = await swarm.restart(away)
    await trio.sleep(20)
    expected = [("{k}gone", [b"new"])] * recreated + [("{k}kept", [b"old"])]
    for host in away, first, second:
        listed = await host.bucket("b").list("{k}", read=1)
        assert [(entry.key, entry.values) for entry in listed] == expected


def tombstones(db):
    return db.execute("SELECT count(*) FROM versions WHERE value IS NULL").fetchone()[0]


@on_swarm(5)
async def test_an_old_tombstone_spares_a_recreated_key(swarm):
    first, second, third, *_ = by_rank(swarm)
    await first.bucket("b").put("k", b"old")
    await first.bucket("b").delete("k", write=3)
    await swarm.kill(third)
    await second.bucket("b").put("k", b"new")
    third = await swarm.restart(third)
    await until_healthy(swarm)
    assert await stored(third) == await stored(first) == [("k", b"new")]


@on_swarm(2)
async def test_expired_values_give_their_room_back(swarm, short_retention):
    await swarm.peers[0].bucket("b").put("k", b"v", ttl=5)
    await trio.sleep(30)
    assert [await stored(host) for host in swarm.peers] == [[], []]


@on_swarm(1)
async def test_a_copy_in_many_pages_keeps_up_with_writes_and_leaves_nothing_staged(
    swarm, monkeypatch
):
    monkeypatch.setattr(rows, "PAGE_BYTES", 1000)
    (first,), keys = swarm.peers, [f"{{k}}{n:02}" for n in range(40)]
    for key in keys:
        await first.bucket("b").put(key, b"old")
    second = await swarm.add()
    for key in keys[::2]:
        await first.bucket("b").put(key, b"new")
    await until_healthy(swarm)
    assert await stored(second) == [(k, [b"new", b"old"][n % 2]) for n, k in enumerate(keys)]
    staged = await replicas_of(second).storage.database.run(
        lambda db: db.execute("SELECT * FROM staged").fetchall()
    )
    assert not staged
