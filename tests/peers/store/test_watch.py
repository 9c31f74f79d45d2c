"""Watching keys on a healthy network."""

import pytest
import trio

from ringway import BadInput, Denied, TooLarge, Unavailable, open_peer
from ringway.inspection import Internals
from ringway.network.home import Home
from ringway.store.shard import rows
from ringway.store.shard.records import MAX_VALUE
from ringway.store.watching import cursors as watch
from tests.peers.pubsub.scenarios import datagrams_while_idle, every_overlay, on_swarm

either_kind = pytest.mark.parametrize("everywhere", [False, True])


async def next_change(changes):
    entry = await changes.receive()
    return entry.key, None if entry.deleted else entry.value


async def drain(changes, quiet=3):
    """All changes, until none has come for so many seconds."""
    found = []
    while True:
        with trio.move_on_after(quiet) as silence:
            found.append(await next_change(changes))
        if silence.cancelled_caught:
            return found


@every_overlay
@either_kind
@on_swarm(5)
async def test_a_watch_gets_what_is_written_and_deleted_after_it(swarm, overlay, everywhere):
    bucket = swarm.peers[0].bucket("b", everywhere=everywhere)
    narrow = await swarm.client(swarm.peers[0].invite(allow=["read:b/a"]))
    await bucket.put("a/old", b"before")
    await trio.sleep(10 * everywhere)
    for watcher in swarm.peers[0], swarm.peers[1], narrow, await swarm.client():
        async with watcher.bucket("b").watch("a/") as changes:
            await bucket.put("elsewhere", b"v")
            await bucket.put("a/k", b"v")
            assert await next_change(changes) == ("a/k", b"v")
            await bucket.delete("a/k")
            assert await next_change(changes) == ("a/k", None)
            assert await drain(changes) == []


@either_kind
@pytest.mark.parametrize("prefix", ["", "{t}"])
@on_swarm(3)
async def test_a_watch_can_come_before_its_bucket(swarm, everywhere, prefix):
    async with (await swarm.client()).bucket("b").watch(prefix) as changes:
        await swarm.peers[0].bucket("b", everywhere=everywhere).put("{t}k", b"v")
        assert await next_change(changes) == ("{t}k", b"v")


@either_kind
@on_swarm(3)
async def test_the_present_entries_come_first_and_once(swarm, everywhere, monkeypatch):
    monkeypatch.setattr(rows, "PAGE_BYTES", 600)
    bucket = swarm.peers[0].bucket("b", everywhere=everywhere)
    for key in "abcdef":
        await bucket.put(key, b"old")
    await bucket.delete("f")
    async with bucket.watch(current=True) as changes:
        await bucket.put("{a}new", b"new")
        *present, last = await drain(changes)
    assert (sorted(present), last) == ([(key, b"old") for key in "abcde"], ("{a}new", b"new"))


@either_kind
@on_swarm(3)
async def test_a_slow_reader_gets_the_last_state_and_not_every_one(swarm, everywhere):
    bucket = swarm.peers[0].bucket("b", everywhere=everywhere)
    async with swarm.peers[1].bucket("b").watch() as changes:
        for n in range(20):
            await bucket.put("k", b"%d" % n)
        await trio.sleep(10)
        found = await drain(changes)
    assert len(found) <= 2
    assert found[-1] == ("k", b"19")


@on_swarm(3)
async def test_a_cancelled_receive_loses_nothing(swarm):
    bucket, keys, found = swarm.peers[0].bucket("b"), list("abcde"), []
    async with bucket.watch() as changes, trio.open_nursery() as nursery:
        for key in keys:
            nursery.start_soon(bucket.put, key, b"v")
        while len(found) < len(keys):
            for timeout in 0, 0.005:
                with trio.move_on_after(timeout):
                    found.append((await changes.receive()).key)
    assert sorted(found) == keys


@on_swarm(3)
async def test_concurrent_values_come_side_by_side_or_merged(swarm):
    a, b, _ = swarm.peers
    async with b.bucket("b").watch() as plain, b.bucket("b", merge=b"+".join).watch() as merged:
        await a.bucket("b").put("k", b"x")
        assert [(await each.receive()).value for each in (plain, merged)] == [b"x", b"x"]
        await a.bucket("b").put("k", b"y", replacing=None)
        assert (await merged.receive()).value == b"x+y"
        entry = await plain.receive()
        assert entry.values == [b"x", b"y"]
        await b.bucket("b").put("k", b"z", replacing=entry)
        assert (await plain.receive()).value == b"z"


@on_swarm(1, mtu=16_384, latency=0.001)
async def test_the_largest_value_arrives(swarm):
    async with (await swarm.client()).bucket("b").watch() as changes:
        await swarm.peers[0].bucket("b").put("k", bytes(MAX_VALUE))
        assert await drain(changes, quiet=30) == [("k", bytes(MAX_VALUE))]


@either_kind
@on_swarm(3)
async def test_a_session_never_receives_what_is_older_than_its_own_write(swarm, everywhere):
    bucket = swarm.peers[0].session().bucket("b", everywhere=everywhere)
    async with bucket.watch() as changes:
        await bucket.put("k", b"1")
        await trio.sleep(2)  # by when that is waiting to be received
        await bucket.put("k", b"2")
        assert await drain(changes) == [("k", b"2")]


@on_swarm(3)
async def test_what_a_session_receives_counts_as_read(swarm):
    a, b, _ = swarm.peers
    await a.bucket("b", everywhere=True).create()
    swarm.partition([a])
    session = a.session()
    async with session.bucket("b").watch() as changes:
        await a.bucket("b").put("k", b"v")
        await changes.receive()
    with pytest.raises(Unavailable, match="session reset"):
        await b.session(session.token()).bucket("b").get("k")


@pytest.mark.parametrize("skips_own_checks", [False, True])
@on_swarm(1)
async def test_a_watch_needs_the_right_to_read_its_whole_prefix(swarm, skips_own_checks):
    (host,) = swarm.peers
    client = await swarm.client(host.invite(allow=["read:b/pub/"]))
    if skips_own_checks:
        Internals(client).store.trust = Internals(host).store.trust
    await host.bucket("b").put("pu", b"secret")
    with pytest.raises(Denied, match="read:b/pu is missing"):
        async with client.bucket("b").watch("pu", current=True):
            pass


@on_swarm(1)
async def test_a_watch_ends_with_its_block_its_peer_or_its_ticket(swarm):
    (host,) = swarm.peers
    async with host.bucket("b").watch() as changes:
        pass
    assert [entry async for entry in changes] == []
    async with (client := await swarm.client()).bucket("b").watch() as changes:
        await swarm.leave(client)
        with pytest.raises(Unavailable, match="closed"):
            await changes.receive()
    async with (
        (await swarm.client(host.invite(["read:b/"], ttl=20))).bucket("b").watch() as changes
    ):
        with pytest.raises(Denied, match="expired"):
            await changes.receive()


@on_swarm(1)
async def test_misuse_is_refused_with_its_cause(swarm, monkeypatch):
    monkeypatch.setattr(watch, "MAX_WATCHES", 1)
    bucket = swarm.peers[0].bucket("b", replicas=2)
    with pytest.raises(BadInput, match="only inside"):
        await bucket.watch().receive()
    async with bucket.watch() as changes:
        with pytest.raises(BadInput, match="only once"):
            await changes.__aenter__()
        with pytest.raises(TooLarge, match="at most 1 watches"):
            await bucket.watch().__aenter__()
        await swarm.peers[0].bucket("b", replicas=1).put("k", b"v")
        with pytest.raises(BadInput, match="has replicas=1"):
            await changes.receive()


@on_swarm(3)
async def test_an_idle_watch_costs_one_keepalive_a_holder(swarm):
    bucket, client = swarm.peers[0].bucket("b"), await swarm.client()
    for n in range(12):
        await bucket.put(f"k{n}", b"v")
    async with client.bucket("b").watch():
        await trio.sleep(10)
        assert await datagrams_while_idle(client, 30) <= 3 * 30 / 5 + 3


async def test_on_udp_a_client_watches_a_host_with_a_state_folder(tmp_path):
    Home().create("ours", "chord", {})
    async with (
        open_peer(network="ours", host=True, listen="127.0.0.1:0", state=tmp_path) as host,
        open_peer(host.invite(allow=["read:b/"])) as client,
        client.bucket("b").watch() as changes,
    ):
        for content in b"1", b"2":
            await host.bucket("b").put("k", content)
            assert await next_change(changes) == ("k", content)
