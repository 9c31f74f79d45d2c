"""Watching keys while their holders crash, join and are cut off."""

import pytest
import trio

from ringway import Unavailable
from ringway.inspection import Internals
from ringway.store.shard import replica_set
from ringway.store.watching import cursor
from tests.peers.pubsub.scenarios import on_swarm

from .scenarios import by_rank, holders, until_healthy, written
from .test_watch import drain, either_kind, next_change


@either_kind
@on_swarm(5)
async def test_a_watch_outlives_every_host_that_it_began_with(swarm, everywhere):
    client = await swarm.client(swarm.peers[0].invite(allow=["read:b/k", "write:b/k"]))
    bucket = client.bucket("b", everywhere=everywhere)
    await bucket.put("k", b"first")
    async with bucket.watch("k") as changes:
        for n, host in enumerate(by_rank(swarm)):
            await swarm.add()
            await trio.sleep(15)
            await swarm.kill(host)
            await bucket.put("k", b"%d" % n)
            with trio.fail_after(15):
                assert await next_change(changes) == ("k", b"%d" % n)


@on_swarm(3)
async def test_a_watch_follows_a_shard_to_hosts_that_join(swarm):
    bucket = swarm.peers[0].bucket("b", replicas=1)
    await bucket.put("k", b"first")
    async with bucket.watch() as changes:
        former = holders(swarm)
        while by_rank(swarm)[:1] == former:
            await swarm.add()
        await until_healthy(swarm)
        await bucket.put("k", b"moved")
        assert await next_change(changes) == ("k", b"moved")


@either_kind
@on_swarm(5)
async def test_a_watcher_that_was_cut_off_catches_up(swarm, everywhere):
    bucket, client = swarm.peers[0].bucket("b", everywhere=everywhere), await swarm.client()
    await bucket.put("gone", b"v")
    await trio.sleep(10)
    async with client.bucket("b").watch() as changes:
        swarm.partition([client, swarm.peers[-1]])
        await trio.sleep(20)
        await bucket.delete("gone")
        await bucket.put("new", b"v")
        await trio.sleep(20)
        swarm.heal()
        await swarm.settle()
        # A lone host with no copy has reported a stall, which stands until the next attempt.
        await trio.sleep(cursor._ATTEMPT_TIMEOUT + cursor._RETRY_DELAY)
        assert sorted(await drain(changes, quiet=20)) == [("gone", None), ("new", b"v")]


@on_swarm(6)
async def test_a_lost_shard_is_reported_and_watched_again_once_it_returns(swarm):
    await swarm.peers[0].bucket("b").put("k", b"v")
    await trio.sleep(1)
    *dead, _, _, last = by_rank(swarm)
    async with last.bucket("b").watch() as changes:
        await swarm.kill(*dead)
        with pytest.raises(Unavailable, match=r"no majority.*recover"):
            await changes.receive()
        for host in dead[:2]:
            await swarm.restart(host)
        await until_healthy(swarm)
        await last.bucket("b").put("k", b"w")
        assert await next_change(changes) == ("k", b"w")


@on_swarm(3)
async def test_a_watch_in_a_minority_waits_unless_it_reads_one_copy(swarm):
    lone, other, _ = await written(swarm)
    async with lone.bucket("b").watch() as default, lone.bucket("b", read=1).watch() as weak:
        swarm.partition([lone])
        await lone.bucket("b").put("k", b"weak", write=1)
        await other.bucket("b").put("{new}shard", b"v")
        assert await drain(default, quiet=30) == []
        assert await drain(weak) == [("k", b"weak")]
        swarm.heal()
        await swarm.settle()
        assert sorted(await drain(default, quiet=15)) == [("k", b"weak"), ("{new}shard", b"v")]
        assert await drain(weak) == [("{new}shard", b"v")]


@on_swarm(2)
async def test_a_watch_says_so_rather_than_go_backwards(swarm):
    first, second = swarm.peers
    client = await swarm.client(first.invite(allow=["read:b/k"]))
    await first.bucket("b", everywhere=True).put("k", b"old")
    await trio.sleep(10)
    swarm.partition([second])
    async with client.bucket("b").watch("k") as changes:
        await first.bucket("b").put("k", b"new")
        assert await next_change(changes) == ("k", b"new")
        await swarm.kill(first)
        swarm.heal()
        await second.bucket("b").put("k", b"beside", replacing=None)
        with pytest.raises(Unavailable, match="gone for good"):
            await changes.receive()
        await swarm.restart(first)
        assert (await changes.receive()).values == [b"beside", b"new"]


@on_swarm(1)
async def test_only_a_watch_that_may_have_missed_a_deletion_says_so(swarm, monkeypatch):
    monkeypatch.setattr(replica_set, "TOMBSTONE_RETENTION", 100)
    bucket = swarm.peers[0].bucket("b")
    await bucket.put("{t}gone", b"v")
    away, near = await swarm.client(), await swarm.client()
    async with away.bucket("b").watch() as missing, near.bucket("b").watch("{t}k") as passing:
        swarm.partition([away])
        await bucket.delete("{t}gone")
        await trio.sleep(130)
        swarm.heal()
        with pytest.raises(Unavailable, match="may have missed deletions"):
            await missing.receive()
        await bucket.put("{t}k", b"v")
        assert await drain(missing) == await drain(passing) == [("{t}k", b"v")]


@either_kind
@on_swarm(3)
async def test_a_watch_leaves_a_host_whose_disk_is_full(swarm, everywhere):
    full, writer, _ = await written(swarm, everywhere=everywhere)
    async with full.bucket("b").watch() as changes:
        await trio.sleep(1)
        swarm.site(full).disk.is_full = True
        await writer.bucket("b").put("k", b"2")
        with trio.fail_after(20):
            assert await next_change(changes) == ("k", b"2")


@on_swarm(3)
async def test_a_watch_finds_new_shards_while_its_host_is_cut_off(swarm):
    await written(swarm)
    client = await swarm.client()
    attached = Internals(client).context.router.attached_host()
    cut_off, *others = sorted(swarm.peers, key=lambda host: host.id != attached.id)
    async with client.bucket("b").watch() as changes:
        await trio.sleep(2)
        swarm.block([cut_off], others)
        swarm.block(others, [cut_off])
        await trio.sleep(30)
        await others[0].bucket("b").put("new", b"2")
        with trio.fail_after(20):
            assert await next_change(changes) == ("new", b"2")
