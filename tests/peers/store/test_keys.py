"""Listing keys without their values, in every kind of bucket."""

import pytest
import trio

from ringway import BadInput, Denied
from ringway.store.shard import rows
from tests.peers.pubsub.scenarios import on_swarm

every_kind = pytest.mark.parametrize(
    "kind", [{}, {"everywhere": True}, {"consistent": True}], ids=str
)

SIZE = 200_000


async def bytes_moved(world, call):
    before = world.bytes_sent
    result = await call()
    return result, world.bytes_sent - before


@every_kind
@on_swarm(3, mtu=16_384)
async def test_keys_moves_no_values(swarm, world, kind):
    keys, writer = ["a", "b", "{t}1", "{t}2", "{t}3"], swarm.peers[0].bucket("b", **kind)
    for key in keys:
        await writer.put(key, bytes(SIZE))
    await trio.sleep(10)
    for reader in swarm.peers[1], await swarm.client():
        listed, moved = await bytes_moved(world, reader.bucket("b").keys)
        assert (listed, moved < SIZE / 4) == (keys, True)
    _, moved = await bytes_moved(world, reader.bucket("b").list)
    assert moved > len(keys) * SIZE


@every_kind
@on_swarm(3)
async def test_keys_gives_the_live_keys_under_a_prefix_in_order(swarm, kind, monkeypatch):
    monkeypatch.setattr(rows, "PAGE_BYTES", 2 * rows.ROW_OVERHEAD)
    bucket = (await swarm.client()).session().bucket("b", **kind)
    assert await bucket.keys() == []
    keys = ["a", "b", "b%", "b{t}1", "b{t}2", "b{t}5", "b{t}6", "bé"]
    for key in [*reversed(keys), "b{t}3"]:
        await bucket.put(key, b"")
    await bucket.delete("b{t}3")
    await bucket.put("b{t}4", b"", ttl=1)
    await trio.sleep(5)
    for prefix in "", "b", "b%", "b{t}", "z":
        assert await bucket.keys(prefix) == [key for key in keys if key.startswith(prefix)]


@on_swarm(1)
async def test_an_offline_copy_gives_its_keys_with_no_host(swarm):
    await swarm.peers[0].bucket("b", everywhere=True).put("theirs", b"v")
    bucket = (client := await swarm.client()).bucket("b")
    await bucket.get("theirs")
    swarm.partition([client])
    await bucket.put("ours", b"v")
    assert await bucket.keys() == ["ours", "theirs"]


@on_swarm(1)
async def test_keys_names_a_key_once_whatever_its_values_are(swarm):
    for value in b"no", b"JSON":
        await swarm.peers[0].bucket("b").put("k", value, replacing=None)
    assert await swarm.peers[0].bucket("b", type=int).keys() == ["k"]


@every_kind
@on_swarm(1)
async def test_keys_needs_the_right_to_read_its_whole_prefix(swarm, kind):
    await swarm.peers[0].bucket("b", **kind).put("open/k", b"v")
    bucket = (await swarm.client(swarm.peers[0].invite(["read:b/open/"]))).bucket("b")
    assert await bucket.keys("open/") == ["open/k"]
    with pytest.raises(Denied):
        await bucket.keys("open")
    with pytest.raises(BadInput):
        await bucket.keys(b"open/")
