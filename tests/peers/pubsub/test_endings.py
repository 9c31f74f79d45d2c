"""One side's ending is no error to the other."""

import pytest
import trio

from ringway import Unavailable
from tests.peers.pubsub.scenarios import drain, expect, on_swarm, send


@pytest.mark.parametrize("seed", range(6))
@on_swarm(2, latency=0)
async def test_a_subscriber_that_leaves_mid_stream_does_not_upset_the_publisher(swarm, seed):
    publisher, reader = swarm.peers[0], await swarm.client()
    async with trio.open_nursery() as nursery:
        async with reader.subscribe("t.x") as events:
            nursery.start_soon(send, publisher, range(2000), "t.x", 200)
            await expect(events, [0])
        await swarm.leave(reader)
    await publisher.flush()


@pytest.mark.parametrize("seed", range(4))
@on_swarm(1, aged=True)
async def test_a_publisher_that_left_in_good_order_is_not_missed_in_a_later_outage(swarm, seed):
    reader, publisher, host = await swarm.client(), await swarm.client(), swarm.peers[0]
    async with reader.subscribe("t.x") as events:
        await send(publisher, [0])
        await swarm.leave(publisher)
        await swarm.kill(host)
        await trio.sleep(12)
        await swarm.restart(host)
        assert await drain(events, 60) == [0]


@pytest.mark.parametrize("downtime", [1, 3, 5, 8])
@on_swarm(2, aged=True)
async def test_a_subscription_finds_a_restarted_host_while_another_stays_dead(swarm, downtime):
    reader, (survivor, dead) = await swarm.client(), swarm.peers
    async with reader.subscribe("t.x") as events:
        await swarm.kill(dead)
        await trio.sleep(downtime)
        await swarm.restart(survivor)
        publisher = await swarm.client()
        await send(publisher, [0])
        await swarm.leave(publisher)
        assert await drain(events) == [0]


@on_swarm(3)
async def test_a_closed_peer_says_so_at_once(swarm):
    client, host = await swarm.client(), swarm.peers[0]
    await swarm.kill(client, host)
    for peer in (client, host):
        with trio.fail_after(1), pytest.raises(Unavailable, match="closed"):
            await peer.lookup(swarm.peers[0].id)
