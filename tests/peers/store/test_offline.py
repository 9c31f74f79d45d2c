"""Clients that keep a copy of an `everywhere` bucket."""

import functools

import pytest
import trio

import ringway
from ringway import Denied, Unavailable
from ringway.network.home import Home
from ringway.store.offline import copies
from ringway.store.shard import replica_set
from tests.peers.pubsub.scenarios import every_overlay, on_swarm

from .scenarios import value
from .test_watch import next_change


async def with_copy(swarm, *rights):
    """A client that has used a bucket, in which `k` is `v`."""
    for host in swarm.peers:
        await host.bucket("b", everywhere=True).create()
    await swarm.peers[0].bucket("b").put("k", b"v")
    await everywhere_becomes(swarm, [b"v"])
    client = await swarm.client(swarm.peers[0].invite(rights) if rights else None)
    assert await value(client) == b"v"
    return client


async def becomes(peer, values, key="k"):
    with trio.fail_after(30):
        while ((entry := await peer.bucket("b").get(key)) and entry.values) != values:  # noqa: ASYNC110
            await trio.sleep(0.2)


async def everywhere_becomes(swarm, values, key="k"):
    for host in swarm.peers:
        await becomes(host, values, key)


@every_overlay
@on_swarm(4)
async def test_a_client_works_offline_across_a_restart_and_then_syncs(swarm, overlay):
    client = await with_copy(swarm)
    swarm.partition([client])
    await client.bucket("b").put("mine", b"1")
    await swarm.peers[0].bucket("b").put("theirs", b"2")
    with trio.fail_after(1.5):
        client = await swarm.restart(client)
        session = client.session()
        bucket = session.bucket("b")
        async with bucket.watch() as changes:
            assert await bucket.delete("k")
            assert await next_change(changes) == ("k", None)
        assert [entry.key for entry in await bucket.list()] == ["mine"]
    async with bucket.watch() as changes:
        swarm.heal()
        assert await next_change(changes) == ("theirs", b"2")
    listed = await swarm.peers[-1].session(session.token()).bucket("b").list()
    assert "k" not in [entry.key for entry in listed]
    await everywhere_becomes(swarm, [b"1"], "mine")


@on_swarm(1)
async def test_offline_all_else_is_unavailable_until_a_host_appears(swarm):
    client, (host,) = await with_copy(swarm), swarm.peers
    await swarm.kill(host)
    client = await swarm.restart(client)
    for call in [
        lambda: client.bucket("other").get("k"),
        lambda: client.lookup("k"),
        client.subscribe("t").__aenter__,
        client.health,
    ]:
        with trio.fail_after(30), pytest.raises(Unavailable):
            await call()
    host = await swarm.restart(host)
    assert (await client.lookup("k")).owner == host.id


@on_swarm(1)
async def test_a_client_with_no_copy_does_not_open_offline(swarm):
    client = await with_copy(swarm, "read:b/k")
    swarm.partition([client])
    with pytest.raises(Unavailable):
        await swarm.restart(client)


@on_swarm(1)
async def test_in_reach_reads_are_local_and_writes_travel_at_once(swarm):
    client, (host,) = await with_copy(swarm), swarm.peers
    with trio.fail_after(0.001):
        assert await value(client) == b"v"
    await client.bucket("b").put("k", b"up")
    assert await value(host) == b"up"
    await host.bucket("b").put("k", b"down")
    await trio.sleep(0.5)
    assert await value(client) == b"down"
    await swarm.leave(client)
    await host.bucket("b").put("k", b"meanwhile")
    assert await value(await swarm.restart(client)) == b"meanwhile"


@on_swarm(1)
async def test_only_the_first_put_waits_for_a_host_that_is_gone_and_leaving_uploads(swarm):
    client, (host,) = await with_copy(swarm), swarm.peers
    swarm.partition([client])
    with trio.fail_after(2.5):
        for n in range(10):
            await client.bucket("b").put("k", b"%d" % n)
    swarm.heal()
    await swarm.leave(client)
    assert await value(host) == b"9"


@on_swarm(3)
async def test_a_write_outlives_the_host_that_took_it(swarm):
    client = await with_copy(swarm)
    first, *others = swarm.peers
    swarm.partition(others)
    await client.bucket("b").put("k", b"w")
    await becomes(first, [b"w"])
    await swarm.kill(first)
    swarm.heal()
    await everywhere_becomes(swarm, [b"w"])


@on_swarm(2)
async def test_concurrent_offline_writes_end_side_by_side(swarm):
    clients = [await with_copy(swarm), await swarm.client()]
    for client, content in zip(clients, [b"x", b"y"], strict=True):
        assert await value(client) == b"v"
        swarm.partition([client])
        await client.bucket("b").put("k", content)
    swarm.heal()
    for peer in *swarm.peers, *clients:
        await becomes(peer, [b"x", b"y"])


@on_swarm(1)
async def test_a_client_that_returns_after_reaping_revives_nothing(swarm, monkeypatch):
    monkeypatch.setattr(replica_set, "TOMBSTONE_RETENTION", 200)
    client, (host,) = await with_copy(swarm), swarm.peers
    await client.bucket("b").put("mine", b"v")
    swarm.partition([client])
    await host.bucket("b").delete("k")
    await client.bucket("b").delete("mine")
    await client.bucket("b").put("new", b"v")
    await trio.sleep(250)
    async with host.bucket("b").watch("mine") as changes:
        swarm.heal()
        assert await next_change(changes) == ("mine", None)
    await becomes(client, None)
    for peer in host, client:
        assert [entry.key for entry in await peer.bucket("b").list()] == ["new"]


@on_swarm(1)
async def test_a_client_that_may_write_only_part_writes_through_a_host(swarm):
    client = await with_copy(swarm, "read:b/", "write:b/k")
    await client.bucket("b").put("k", b"w")
    swarm.partition([client])
    assert await value(client) == b"w"
    with pytest.raises(Unavailable):
        await client.bucket("b").put("k", b"x")
    with pytest.raises(Denied):
        await client.bucket("b").put("other", b"x")


@on_swarm(1)
async def test_a_bucket_with_too_many_writers_is_written_through_hosts(swarm, monkeypatch):
    monkeypatch.setattr(copies, "_MAX_WRITERS_FOR_LOCAL_WRITES", 1)
    client = await with_copy(swarm)
    await client.bucket("b").put("k", b"w")
    assert len((await client.bucket("b").get("k")).dots) == 1
    swarm.partition([client])
    with pytest.raises(Unavailable):
        await client.bucket("b").put("k", b"x")


@on_swarm(2)
async def test_a_copy_never_answers_a_session_that_is_ahead_of_it(swarm):
    client = await with_copy(swarm)
    swarm.partition([client])
    session = swarm.peers[0].session()
    await session.bucket("b").put("k", b"w")
    with pytest.raises(Unavailable):
        await value(client.session(session.token()))
    swarm.heal()
    await becomes(client, [b"w"])
    assert await value(client.session(session.token())) == b"w"


async def test_on_udp_a_state_folder_carries_a_copy_past_a_stopped_swarm(tmp_path):
    profile = Home().create("ours", "chord", {})
    open_peer = functools.partial(ringway.open_peer, network="ours")
    open_host = functools.partial(open_peer, host=True, state=tmp_path / "host")
    async with open_host(listen="127.0.0.1:0") as host:
        await profile.remember(host.addresses)
        await host.bucket("b", everywhere=True).put("k", b"v")
        for state in None, tmp_path / "client":
            async with open_peer(state=state) as client:
                assert await value(client) == b"v"
    assert not list(Home().folder.rglob("store.db*"))

    profile.swarm_file.touch()
    with pytest.raises(Unavailable, match="not running"):
        await open_peer(state=tmp_path / "newcomer").__aenter__()
    async with open_peer(state=tmp_path / "client") as client:
        await client.bucket("b").put("k", b"offline")
        with profile.running():
            async with open_host() as host:
                await becomes(host, [b"offline"])
