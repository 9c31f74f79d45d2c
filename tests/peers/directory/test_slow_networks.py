"""Rounds that take longer than a reading stays fresh."""

import pytest
import trio

from ringway import Unavailable
from ringway.directory.protocol import HOLDERS
from ringway_overlay.routing import HostRouter
from tests.peers.pubsub.scenarios import by_rank, on_swarm


@pytest.mark.parametrize(("overlay", "seed"), [("can", 7), ("can", 19)])
@on_swarm(16)
async def test_a_flush_returns_though_each_lookup_is_too_slow(swarm, world, overlay, seed):
    publisher = await swarm.client()
    world.conditions.latency = 0.3
    await trio.sleep(60)
    await publisher.publish("t0.x")
    with trio.move_on_after(30) as wait:
        await publisher.flush()
    assert not wait.cancelled_caught


def test_a_flush_gives_up_on_holders_whose_every_answer_is_too_slow():
    """Near holders answer in time and far ones never do, so this searches for a layout between."""
    refusals = []

    @on_swarm(3, aged=True)
    async def scenario(swarm, world, seed):
        for latency in range(1, 36):
            world.conditions.latency = latency / 10
            await trio.sleep(10)
        publisher = swarm.peers[0]
        try:
            await publisher.publish("t.x")
        except Unavailable:
            return
        try:
            await publisher.flush()
        except Unavailable as error:
            refusals.append(str(error))

    for seed in range(1, 41):  # which `on_swarm` shifts
        scenario(seed=seed)
        if any("too slowly" in each for each in refusals):
            return
    pytest.fail(f"no flush gave up on slow answers: {refusals}")


@on_swarm(8, aged=True)
async def test_a_call_goes_ahead_though_the_search_for_further_holders_is_stuck(swarm, monkeypatch):
    async def only_the_first(router, key, count):
        if count > HOLDERS:
            await trio.sleep_forever()
        return await holders(router, key, count)

    async def echo(request):
        return request

    holders = HostRouter.holders
    first, second, *_, server, caller = by_rank(swarm, "echo")
    async with server.serve("echo", echo):
        monkeypatch.setattr(HostRouter, "holders", only_the_first)
        await swarm.kill(first, second)
        await swarm.settle()
        assert await caller.call("echo", 1, timeout=15) == 1
