"""A program that a swarm runs beside a peer shares its fate."""

import pytest
import trio

from tests.peers.pubsub.scenarios import on_swarm


@on_swarm(1)
async def test_a_pause_holds_it_up_and_a_crash_ends_it(swarm):
    (peer,), ticks = swarm.peers, []

    async def tick(_):
        while True:
            await trio.sleep(1)
            ticks.append(round(trio.current_time() - began, 1))

    began = trio.current_time()
    async with trio.open_nursery() as nursery:
        nursery.start_soon(swarm.run, peer, tick)
        await trio.sleep(1.5)
        swarm.pause(peer)
        await trio.sleep(10)
        swarm.resume(peer)
        await trio.sleep(1.5)
        await swarm.kill(peer)
    assert ticks == [1, 11.5, 12.5]


@on_swarm(1)
async def test_its_error_goes_to_its_caller_and_spares_the_peer(swarm):
    async def fail(_):
        raise KeyError

    with pytest.raises(KeyError):
        await swarm.run(swarm.peers[0], fail)
    await swarm.run(swarm.peers[0], lambda peer: peer.lookup("k"))
