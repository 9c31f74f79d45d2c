"""Writes to `everywhere` buckets, spread by rumour alone: anti-entropy is held off."""

import collections

import pytest
import trio

from ringway.inspection import Internals
from ringway.store.gossip import RumourPolicy
from ringway.store.gossip.partners import INTRODUCTIONS, MAX_PARTNERS
from ringway.store.shard import WHOLE, Change, ShardId
from ringway_overlay.tasks import open_nursery
from tests.peers.pubsub.scenarios import on_swarm
from tests.peers.store.scenarios import replicas_of

ROUND_TRIP = 0.14  # the longest there is


def everywhere_sync(host):
    return Internals(host).store.server.everywhere_sync


def bucket(peer):
    return peer.bucket("b", everywhere=True)


async def prepare(swarm, policy=None):
    await bucket(swarm.peers[0]).put("first", b"")
    await trio.sleep(1)
    for host in swarm.peers:
        everywhere_sync(host).rumours_only = True
        everywhere_sync(host).monger.adopt(policy or RumourPolicy())
    return swarm.peers


async def acquainted(hosts):
    while not all(everywhere_sync(host).partners.settled for host in hosts):  # noqa: ASYNC110
        await trio.sleep(1)


async def having(hosts, key="k"):
    return [host for host in hosts if await bucket(host).get(key)]


def calls_made(hosts):
    return sum(everywhere_sync(host).monger.calls_made for host in hosts)


@on_swarm(8)
async def test_a_small_network_hears_at_once_and_then_falls_silent(swarm):
    hosts = await prepare(swarm)
    before = calls_made(hosts)
    await bucket(hosts[3]).put("k", b"v")
    await trio.sleep(2 * ROUND_TRIP)
    assert await having(hosts) == hosts
    await trio.sleep(20)
    assert calls_made(hosts) - before == len(hosts) - 1 + RumourPolicy().k


@pytest.mark.parametrize("overlay", ["can", "kademlia"])  # whose tables are the most skewed
@on_swarm(19)
async def test_hosts_find_partners_and_a_rumour_reaches_nearly_all(swarm, overlay):
    hosts = await prepare(swarm)
    await acquainted(hosts)
    chosen = collections.Counter(
        p.id for host in hosts for p in everywhere_sync(host).partners.all()
    )
    assert all(INTRODUCTIONS <= chosen[host.id] <= MAX_PARTNERS for host in hosts)
    await bucket(hosts[-1]).put("k", b"v")
    await trio.sleep(1)
    assert len(await having(hosts)) >= len(hosts) - 1


@pytest.mark.parametrize("direction", ["push", "pull", "both"])
@on_swarm(5)
async def test_every_direction_spreads_and_only_pulling_polls(swarm, direction):
    hosts = await prepare(swarm, RumourPolicy(direction, period=0.25, eager=False))
    await bucket(hosts[0]).put("k", b"v")
    await trio.sleep(6)
    assert await having(hosts) == hosts
    assert not any(everywhere_sync(host).monger.hot for host in hosts)
    before = calls_made(hosts)
    await trio.sleep(1)
    assert (calls_made(hosts) > before) == (direction != "push")


@on_swarm(4)
async def test_a_burst_shares_its_rounds(swarm):
    hosts = await prepare(swarm)
    before = calls_made(hosts)
    async with open_nursery() as nursery:
        for n in range(200):
            nursery.start_soon(bucket(hosts[n % 2]).put, f"k{n}", b"v")
    await trio.sleep(2)
    assert {len(await bucket(host).list("k")) for host in hosts} == {200}
    assert calls_made(hosts) - before < 50


@on_swarm(5)
async def test_a_large_value_goes_to_each_host_once(swarm):
    hosts, value = await prepare(swarm), bytes(200_000)
    await bucket(hosts[0]).put("k", value)
    await trio.sleep(10)
    assert await having(hosts) == hosts
    assert max(host.statistics().bytes_received for host in hosts) < 1.5 * len(value)


@on_swarm(4)
async def test_a_host_that_missed_an_earlier_write_pulls_it_from_the_teller(swarm):
    hosts = await prepare(swarm)
    await replicas_of(hosts[0]).get(ShardId("b", WHOLE)).write([Change("untold", b"")])
    await bucket(hosts[0]).put("k", b"v")
    await trio.sleep(4 * ROUND_TRIP)
    assert await having(hosts, "untold") == await having(hosts) == hosts


@on_swarm(4)
async def test_what_a_client_brought_spreads_with_no_write_to_tell_of(swarm):
    hosts = await prepare(swarm)
    replica = replicas_of(hosts[0]).get(ShardId("b", WHOLE))
    await replica.write([Change("k", b"v")])
    everywhere_sync(hosts[0]).spread(replica)
    await trio.sleep(3 * ROUND_TRIP)
    assert await having(hosts) == hosts


@on_swarm(8)
async def test_dead_partners_hold_no_write_up(swarm):
    hosts = await prepare(swarm)
    await swarm.kill(*hosts[3:])
    for n in range(15):
        await bucket(hosts[0]).put(f"k{n}", b"v")
        await trio.sleep(2 * ROUND_TRIP)
        assert await having(hosts[:3], f"k{n}") == hosts[:3]


@on_swarm(10)
async def test_a_session_that_moves_finds_a_write_that_only_one_host_has(swarm):
    hosts = await prepare(swarm)
    Internals(hosts[0]).store.server.everywhere.on_write.clear()
    session = hosts[0].session()
    await bucket(session).put("k", b"v")
    await swarm.kill(*hosts[1:4])
    with trio.fail_after(1):
        assert await bucket(hosts[-1].session(session.token())).get("k")


@on_swarm(6)
async def test_a_write_outlives_its_host_and_all_that_leave_with_it(swarm):
    stayer, *leavers = await prepare(swarm)
    Internals(leavers[0]).store.server.everywhere.on_write.clear()
    await bucket(leavers[0]).put("k", b"v")
    async with open_nursery() as nursery:
        for host in leavers:
            nursery.start_soon(swarm.leave, host)
    assert await having([stayer])


@on_swarm(4)
async def test_anti_entropy_finishes_what_a_partition_kept_from_a_rumour(swarm):
    hosts = await prepare(swarm)
    swarm.partition(hosts[:2])
    await bucket(hosts[0]).put("k", b"v")
    await trio.sleep(30)
    assert not any(everywhere_sync(host).monger.hot for host in hosts)
    swarm.heal()
    await swarm.settle()
    for host in hosts:
        everywhere_sync(host).rumours_only = False
    await trio.sleep(20)
    assert await having(hosts) == hosts
