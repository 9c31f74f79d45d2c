"""Reads that a peer makes by itself, in one round trip, and when it must not."""

import pytest
import trio

from ringway.inspection import Internals
from ringway.store.shard import Change
from tests.peers.pubsub.scenarios import every_overlay, on_swarm

from .scenarios import by_rank, fill_disk, holders, replicas_of, shard, value


async def written(swarm, **settings):
    await swarm.peers[0].bucket("b", **settings).put("k", b"v")
    await trio.sleep(1)
    return by_rank(swarm)


def lookups_by(host):
    """A list that grows with each search for the key's holders."""
    router, made = Internals(host).context.router, []
    search = router.holders

    def noting(key, count):
        made.extend([key] * (key == shard("k").position))
        return search(key, count)

    router.holders = noting
    return made


async def write_only_at(hosts, content):
    """As if the write had not got any further."""
    first, *others = (replicas_of(host).get(shard("k")) for host in hosts)
    change = Change("k", content, tuple(await first.run(lambda rows: rows.dots("k"))))
    write = await first.write([change])
    for replica in others:
        await replica.apply(write)


@every_overlay
@on_swarm(8)
async def test_a_host_reads_and_writes_with_no_lookup(swarm, overlay):
    host = (await written(swarm))[-1]
    assert await value(host) == b"v"  # which on CAN may have to find the holders
    lookups = lookups_by(host)
    await trio.sleep(70)
    await host.bucket("b").put("k", b"w")
    assert (await value(host), lookups) == (b"w", [])


@on_swarm(8)
async def test_a_client_is_led_to_the_holders_with_no_lookup(swarm):
    await written(swarm)
    client = await swarm.client()
    lookups = lookups_by(client)
    await client.bucket("b").put("k", b"w")
    assert (await value(client), lookups) == (b"w", [])


@on_swarm(8)
async def test_a_wrong_hint_is_put_right_by_the_host_that_it_names(swarm):
    *ranked, host = await written(swarm)
    assert await value(host) == b"v"
    wrong = [Internals(each).router.geometry.me for each in ranked[-3:]]
    Internals(host).store.server.context.hints.confirm(shard("k").position, wrong)
    lookups = lookups_by(host)
    assert (await value(host), lookups) == (b"v", [])


@pytest.mark.parametrize("behind", range(3))
@on_swarm(4)
async def test_a_holder_that_missed_a_write_hides_it_from_nobody(swarm, behind):
    ranked = await written(swarm)
    for host in (*ranked, await swarm.client()):
        assert await value(host)
        await write_only_at([h for h in ranked[:3] if h is not ranked[behind]], bytes(host.id))
        assert await value(host) == bytes(host.id)
        await trio.sleep(10)


@on_swarm(3)
async def test_what_a_read_shows_is_at_a_quorum_when_it_returns(swarm):
    first, *others = await written(swarm)
    await write_only_at([first], b"w")
    assert await value(first) == b"w"
    await swarm.kill(first)
    assert await value(others[0]) == b"w"


@on_swarm(8)
async def test_a_read_of_one_copy_does_not_wait_for_the_verdict_on_the_dead(swarm):
    *ranked, host = await written(swarm, replicas=4)
    assert await value(host, read=4) == b"v"
    await swarm.kill(*ranked[:3])
    assert await value(host, read=1) == b"v"
    assert not any(Internals(host).router.is_dead(dead.id) for dead in ranked[:3])


@pytest.mark.parametrize("writer", [0, 3])
@on_swarm(4)
async def test_a_write_goes_round_a_holder_whose_disk_is_full(swarm, writer):
    ranked = await written(swarm)
    fill_disk(holders(swarm)[0])
    for content in b"a" * 50_000, b"b" * 50_000:
        await ranked[writer].bucket("b").put("k", content)
        assert await value(ranked[1]) == content


@on_swarm(10)
async def test_many_dead_holders_cost_a_read_no_more_timeouts_than_two(swarm):
    *ranked, host = await written(swarm, replicas=8)
    assert await value(host, read=8) == b"v"
    await swarm.kill(*ranked[:6])
    endpoint, began = host._endpoint, trio.current_time()
    timeout = max(endpoint.timeout(each.id) for each in ranked[:8])
    assert await value(host, read=1) == b"v"
    assert trio.current_time() - began < 2.1 * timeout
