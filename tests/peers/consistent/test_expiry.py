"""Keys that expire, by the group's own clock."""

import pytest
import trio

from tests.peers.consistent.scenarios import (
    GROUP,
    bucket_of,
    contents,
    followers,
    replace_leader,
    replica_of,
    restart_all,
)
from tests.peers.pubsub.scenarios import on_swarm


async def put_for(bucket, ttl):
    """Return a time that is no later than the start of the key's life."""
    await bucket.create()
    began = trio.current_time()
    await bucket.put("k", b"v", ttl=ttl)
    return began


async def time_of_expiry(bucket):
    async with bucket.watch("k", after=0) as changes:
        assert [(await changes.receive()).deleted for _ in range(2)] == [False, True]
    return trio.current_time()


@pytest.mark.parametrize("ttl", [0.5, 150])
@on_swarm(3)
async def test_a_key_in_an_idle_group_expires_on_time_and_watchers_see_it(swarm, ttl):
    bucket = bucket_of(await swarm.client())
    began = await put_for(bucket, ttl)
    assert ttl - 0.5 < (await bucket.get("k")).ttl <= ttl
    assert ttl <= await time_of_expiry(bucket) - began < ttl + 1
    assert await bucket.put("k", b"again", if_revision=0) == 3


@on_swarm(1)
async def test_a_put_replaces_a_ttl_and_an_add_keeps_it(swarm):
    bucket = bucket_of(swarm.peers[0])
    await bucket.commit(dict.fromkeys(["kept", "longer", "counter", "made again"], b"0"), ttl=10)
    await trio.sleep(5)
    await bucket.put("kept", b"1")
    await bucket.update("longer", lambda _: b"1", ttl=10)
    await bucket.add("counter")
    await bucket.delete("made again")
    await bucket.add("made again")
    assert 4 < (await bucket.get("counter")).ttl < 5
    await trio.sleep(6)
    assert [*await contents(bucket)] == ["kept", "longer", "made again"]
    await trio.sleep(5)
    assert [(each.key, each.ttl) for each in await bucket.list()] == [
        ("kept", None),
        ("made again", None),
    ]


@on_swarm(3)
async def test_elections_put_an_expiry_off_by_no_more_than_hosts_take_to_come_back(swarm):
    bucket = bucket_of(await swarm.client())
    began, downtime = await put_for(bucket, 100), 0
    for _ in range(4):
        await trio.sleep(12)
        crashed_at = trio.current_time()
        await replace_leader(swarm)
        await swarm.settle_groups()
        downtime += trio.current_time() - crashed_at
    assert 100 <= await time_of_expiry(bucket) - began < 100 + downtime


@on_swarm(1)
async def test_a_key_expires_though_its_host_never_stays_up_for_as_long_as_the_ttl(swarm):
    await put_for(bucket_of(swarm.peers[0]), 30)
    for _ in range(7):
        await trio.sleep(10)
        await restart_all(swarm)
    assert await bucket_of(swarm.peers[0]).get("k") is None


@on_swarm(4)
async def test_a_change_of_members_does_not_put_an_expiry_off(swarm):
    bucket = bucket_of(await swarm.client())
    began = await put_for(bucket, 100)
    await trio.sleep(30)
    await swarm.leave(followers(swarm)[0])
    await swarm.settle_groups()
    await replace_leader(swarm)
    assert 100 <= await time_of_expiry(bucket) - began < 102


@on_swarm(3)
async def test_a_restart_of_all_hosts_costs_an_expiry_their_time_down_and_a_minute_at_most(swarm):
    began = await put_for(bucket_of(swarm.peers[0]), 200)
    await trio.sleep(170)
    await restart_all(swarm, down_for=20)
    assert 200 <= await time_of_expiry(bucket_of(swarm.peers[0])) - began < 200 + 20 + 60


@on_swarm(3)
async def test_a_wrong_wall_clock_moves_no_expiry(swarm):
    bucket = bucket_of(await swarm.client())
    began = await put_for(bucket, 30)
    for host, skew in zip([swarm.leader(GROUP), *followers(swarm)], [3600, -40, 7200], strict=True):
        swarm.site(host).clock_skew = skew
    await bucket.put("other", b"")
    await replace_leader(swarm)
    assert 30 <= await time_of_expiry(bucket) - began < 32


@on_swarm(1)
async def test_thousands_of_keys_expire_at_once_and_a_watcher_sees_each(swarm):
    bucket = bucket_of(swarm.peers[0])
    for batch in "abc":
        revision = await bucket.commit({f"{batch}{n}": b"" for n in range(800)}, ttl=5)
    await trio.sleep(5.5)
    assert await bucket.list() == []
    async with bucket.watch(after=revision) as changes:
        entries = [await changes.receive() for _ in range(2400)]
    assert len({each.key for each in entries if each.deleted}) == 2400


@on_swarm(1)
async def test_a_group_falls_idle_once_no_key_has_a_ttl(swarm):
    bucket, (host,) = bucket_of(swarm.peers[0]), swarm.peers
    await bucket.put("k", b"v", ttl=86_400)
    await bucket.put("k", b"v")
    entries = replica_of(host).core.log.last_index
    await trio.sleep(200)
    assert replica_of(host).core.log.last_index == entries
