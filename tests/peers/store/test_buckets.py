"""Sharded buckets on a healthy network."""

import pytest
import trio

from ringway import BadInput, Conflict, Denied, TooLarge
from ringway.store.shard.records import MAX_VALUE
from tests.peers.pubsub.scenarios import every_overlay, on_swarm


@every_overlay
@on_swarm(6)
async def test_what_one_peer_puts_every_other_gets(swarm, overlay):
    peers = [*swarm.peers, await swarm.client()]
    for n, writer in enumerate(peers):
        await writer.bucket("b").put("k", b"%d" % n)
        assert {(await peer.bucket("b").get("k")).value for peer in peers} == {b"%d" % n}
    assert await peers[0].bucket("b").delete("k")
    assert [await peer.bucket("b").get("k") for peer in peers] == [None] * 7
    assert not await peers[0].bucket("b").delete("k")


@pytest.mark.parametrize("everywhere", [False, True])
@pytest.mark.parametrize("hosts", [1, 2])
@on_swarm(1)
async def test_the_smallest_networks_work_and_grow(swarm, hosts, everywhere):
    await swarm.grow(hosts, at_once=1)
    await swarm.peers[0].bucket("b", everywhere=everywhere).put("k", b"")
    newcomer = await swarm.add()
    assert (await newcomer.bucket("b").get("k")).value == b""


@on_swarm(3)
async def test_reading_creates_nothing(swarm):
    bucket = swarm.peers[0].bucket("b", replicas=2)
    assert (await bucket.get("k"), await bucket.list(), await bucket.delete("k")) == (
        None,
        [],
        False,
    )
    await swarm.peers[1].bucket("b", replicas=1).put("k", b"v")


@on_swarm(4)
async def test_opening_a_bucket_with_other_settings_is_an_error(swarm):
    a, b, *_ = swarm.peers
    await a.bucket("b", replicas=2).create()
    for other in {"replicas": 3}, {"everywhere": True}:
        with pytest.raises(BadInput, match="has replicas=2"):
            await b.bucket("b", **other).get("k")
    await b.bucket("b").put("k", b"v")
    assert (await a.health()).buckets[0].copies == 2


@pytest.mark.parametrize("everywhere", [False, True])
@on_swarm(3)
async def test_list_gives_the_live_keys_under_a_prefix_in_order(swarm, everywhere):
    bucket = (await swarm.client()).bucket("b", everywhere=everywhere)
    keys = ["a", "b", "b\0", "b%", "b/1", "b/2", "b/\U0010ffff.", "b{t}1", "b{t}2", "bé", "c"]
    for key in reversed(keys):
        await bucket.put(key, key.encode())
    await bucket.delete("b/2")
    keys.remove("b/2")
    for prefix in "", "b", "b/", "b%", "b{t}", "b{", "z":
        listed = [(entry.key, entry.value) for entry in await bucket.list(prefix)]
        assert listed == [(key, key.encode()) for key in keys if key.startswith(prefix)]


@on_swarm(2, mtu=16_384)
async def test_list_goes_on_past_a_page(swarm):
    bucket, keys = swarm.peers[0].bucket("b"), [f"{{t}}{n}" for n in range(7)]
    for key in keys:
        await bucket.put(key, key.encode() * 50_000)
    listed = await (await swarm.client()).bucket("b").list()
    assert [(entry.key, entry.value) for entry in listed] == [
        (k, k.encode() * 50_000) for k in keys
    ]


@on_swarm(4)
async def test_concurrent_values_stay_side_by_side_until_they_are_resolved(swarm):
    a, b, c = (peer.bucket("b") for peer in swarm.peers[:3])
    await a.put("k", b"base")
    base = await a.get("k")
    await a.put("k", b"red", replacing=base)
    await b.put("k", b"blue", replacing=base)
    entry = await c.get("k")
    with pytest.raises(Conflict, match="2 concurrent values") as conflict:
        _ = entry.value
    assert conflict.value.values == entry.values == [b"blue", b"red"]
    assert (await swarm.peers[3].bucket("b", merge=b"+".join).get("k")).value == b"blue+red"
    await a.put("k", b"green", replacing=None)
    await c.put("k", b"purple", replacing=entry)
    assert (await b.get("k")).values == [b"green", b"purple"]
    await b.put("k", b"white")
    assert (await a.get("k")).value == b"white"


@on_swarm(3)
async def test_a_delete_spares_a_value_that_it_has_not_read(swarm):
    bucket = swarm.peers[0].bucket("b")
    await bucket.put("k", b"old")
    old = await bucket.get("k")
    await bucket.put("k", b"beside", replacing=None)
    assert await bucket.delete("k", replacing=old)
    assert (await bucket.get("k")).value == b"beside"


@on_swarm(3)
async def test_a_key_expires(swarm):
    a, b, _ = (peer.bucket("b") for peer in swarm.peers)
    await a.put("k", b"v", ttl=10)
    await trio.sleep(8)
    assert 1.5 < (await b.get("k")).ttl < 2.5  # a copy is dated by its arrival
    await trio.sleep(2.1)
    assert (await b.get("k"), await b.list()) == (None, [])
    await b.put("k", b"again")
    assert (await a.get("k")).ttl is None


@on_swarm(2, mtu=16_384, latency=0.001)
async def test_the_largest_values_are_kept_side_by_side(swarm):
    bucket = swarm.peers[0].bucket("b")
    values = [bytes([n]) * MAX_VALUE for n in range(2)]
    for value in values:
        await bucket.put("k", value, replacing=None)
    assert (await swarm.peers[1].bucket("b").get("k")).values == values
    with pytest.raises(TooLarge):
        await bucket.put("k", bytes(MAX_VALUE + 1))


@on_swarm(1)
async def test_bad_input_is_refused_with_its_cause(swarm):
    (peer,) = swarm.peers
    bucket = peer.bucket("b")
    await bucket.put("other", b"")
    other = await bucket.get("other")
    for call, cause in [
        (lambda: bucket.put("k", "text"), "bytes, not str"),
        (lambda: bucket.put("", b""), "empty"),
        (lambda: bucket.get(b"k"), "text, not bytes"),
        (lambda: bucket.get("é" * 513), "1,024 bytes"),
        (lambda: bucket.get("\ud800"), "Unicode"),
        (lambda: bucket.put("k", b"", ttl=0), "ttl"),
        (lambda: bucket.put("k", b"", write=4), "replicas=3"),
        (lambda: bucket.put("k", b"", replacing=other), "'other'"),
        (lambda: peer.bucket("$catalog").get("k"), "cannot name a bucket"),
        (lambda: peer.bucket("c", replicas=17).get("k"), "from 1 to 16"),
        (lambda: peer.bucket("c", everywhere=True, write=2).put("k", b""), "locally"),
    ]:
        with pytest.raises(BadInput, match=cause):
            await call()


@pytest.mark.parametrize("skips_own_checks", [False, True])
@on_swarm(3)
async def test_rights_cover_a_bucket_and_a_prefix(swarm, monkeypatch, skips_own_checks):
    host = swarm.peers[0]
    await host.bucket("b").put("secret", b"s")
    client = await swarm.client(host.invite(allow=["read:b/pub/", "write:b/pub/mine/"]))
    if skips_own_checks:
        client._store.trust = host._store.trust
    bucket = client.bucket("b")
    await bucket.put("pub/mine/k", b"v")
    assert [entry.key for entry in await bucket.list("pub/")] == ["pub/mine/k"]
    for call in [
        lambda: bucket.get("secret"),
        lambda: bucket.list("pu"),
        lambda: bucket.put("pub/k", b""),
        lambda: bucket.delete("secret"),
        lambda: client.bucket("b2").put("pub/mine/k", b""),
        lambda: client.recover("b"),
        lambda: client.retire(host.id),
        client.health,
    ]:
        with pytest.raises(Denied):
            await call()
    assert [each.name for each in (await host.health()).buckets] == ["b"]
    with pytest.raises(Denied, match="read:b/p is missing"):
        client.invite(allow=["read:b/p"])
