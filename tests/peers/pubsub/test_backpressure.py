import contextlib
import gc
import tracemalloc

import pytest
import trio

from ringway import BadInput, Missed, Unavailable
from ringway.pubsub.fanout.backpressure import SLOW_TIMEOUT
from ringway_overlay.tasks import open_background

from .scenarios import assert_accounts_for, drain, expect, on_swarm, send, trickle

KB = 1000


@on_swarm(2, mtu=16_384)
async def test_an_unpaced_burst_of_200_000_arrives_whole(swarm):
    a, b = swarm.peers
    async with a.subscribe("t.x") as events, trio.open_nursery() as nursery:
        nursery.start_soon(send, b, range(200_000))
        received = []
        while len(received) < 200_000:
            received += [event.seq for event in await events.receive_many()]
    assert received == list(range(1, 200_001))


@pytest.mark.parametrize("pause", [0.05, 0.5])
@on_swarm(2)
async def test_a_slow_but_steady_reader_loses_nothing(swarm, small_buffers, pause):
    a, b = swarm.peers
    async with a.subscribe("t.x") as events, trio.open_nursery() as nursery:
        nursery.start_soon(expect, events, range(400), pause)
        began = trio.current_time()
        await send(b, range(400), size=KB)
        assert trio.current_time() - began > 100 * pause
        await b.flush()


@on_swarm(2)
async def test_an_idle_subscription_does_not_get_a_slow_one_skipped(swarm, small_buffers):
    a, b = swarm.peers
    async with a.subscribe("t.x") as slow, a.subscribe("t.idle"), trio.open_nursery() as nursery:
        nursery.start_soon(expect, slow, range(500), 0.1)
        await send(b, range(500), size=KB)


@pytest.mark.parametrize("trickles", [False, True])
@on_swarm(3)
async def test_a_laggard_is_skipped_after_one_wait_and_told_what_it_missed(
    swarm, small_buffers, trickles
):
    a, b, c = swarm.peers
    found = []
    async with a.subscribe("t.x") as laggard, c.subscribe("t.x") as fast:
        async with open_background() as nursery:
            if trickles:
                nursery.start_soon(trickle, laggard, found)
            nursery.start_soon(send, b, range(1000), "t.x", KB)
            began = trio.current_time()
            await expect(fast, range(1000))
            assert SLOW_TIMEOUT <= trio.current_time() - began < SLOW_TIMEOUT + 5
        found += await drain(laggard)
    assert_accounts_for(found, 1000)
    assert found[-1] == 999
    assert {each.publisher for each in found if isinstance(each, Missed)} == {b.id}


@on_swarm(2)
async def test_a_subscriber_that_has_caught_up_is_waited_for_again(swarm, small_buffers):
    a, b = swarm.peers
    async with a.subscribe("t.x") as events:
        await send(b, range(500), size=KB)
        assert_accounts_for(await drain(events), 500)
        async with trio.open_nursery() as nursery:
            nursery.start_soon(expect, events, range(500), 0.02)
            await send(b, range(500), size=KB)


@on_swarm(2)
async def test_a_flush_reports_skipped_events_once(swarm, small_buffers):
    a, b = swarm.peers
    async with a.subscribe("t.x") as events:
        await send(b, range(500), size=KB)
        (missed,) = [each for each in await drain(events) if isinstance(each, Missed)]
        with pytest.raises(Unavailable, match=f"too slow, and missed {missed.count} events"):
            await b.flush()
        await b.flush()
        assert b.statistics().events_delivered == 500 - missed.count


@on_swarm(2)
async def test_a_flush_fails_over_a_stalled_subscriber_who_still_loses_nothing(
    swarm, small_buffers
):
    a, b = swarm.peers
    async with a.subscribe("t.x") as events:
        await send(b, range(120), size=KB)
        with trio.fail_after(SLOW_TIMEOUT + 2), pytest.raises(Unavailable, match="not keeping up"):
            await b.flush()
        await trio.sleep(100)
        await expect(events, range(120))
        await b.flush()


@pytest.mark.parametrize(("count", "pause"), [(120, None), (600, None), (600, 0.5), (600, 0.1)])
@on_swarm(3)
async def test_a_laggard_is_told_exactly_what_it_missed_when_the_publisher_leaves(
    swarm, small_buffers, count, pause
):
    a, b, c = swarm.peers
    found = []
    async with a.subscribe("t.x") as laggard, c.subscribe("t.x") as fast:
        async with open_background() as nursery:
            nursery.start_soon(expect, fast, range(count))
            if pause:
                nursery.start_soon(trickle, laggard, found, pause)
            await send(b, range(count), size=KB)
            with trio.fail_after(SLOW_TIMEOUT + 2), pytest.raises(Unavailable):
                await swarm.leave(b)
        assert_accounts_for(found + await drain(laggard), count)


@on_swarm(3)
async def test_a_stalled_subscription_does_not_stall_its_peers_others(swarm, small_buffers):
    a, b, c = swarm.peers
    async with a.subscribe("t.x"), a.subscribe("u.x") as other:
        await send(b, range(120), size=KB)
        with trio.fail_after(2):
            await send(b, [1], "u.x")
            await expect(other, [1])
            await send(c, [2], "u.x")
            await expect(other, [2])


@on_swarm(2)
async def test_a_publish_that_is_cancelled_while_it_waits_was_not_published(swarm, small_buffers):
    a, b = swarm.peers
    published = []
    async with a.subscribe("t.x") as events:
        for n in range(250):
            with trio.move_on_after(0.1 if n else 5):
                await send(b, [n], size=KB)
                published.append(n)
        assert len(published) < 250
        assert await drain(events) == published


@on_swarm(2)
async def test_a_publish_that_outlives_its_advertisement_is_refused(swarm, small_buffers):
    a, b = swarm.peers

    async def flood(out):
        with pytest.raises(BadInput, match="`async with` block"):
            await send(out, range(1000), size=KB)

    async with a.subscribe("t.x") as events, trio.open_nursery() as nursery:
        with contextlib.suppress(KeyError):
            async with b.advertise("t.x") as out:
                nursery.start_soon(flood, out)
                await trio.sleep(2)
                raise KeyError
        before = b.statistics().events_published
        assert await drain(events) == list(range(before))


@on_swarm(3, bandwidth=100_000)
async def test_a_large_event_on_a_narrow_link_is_not_taken_for_a_stall(swarm, small_buffers):
    a, b, _ = swarm.peers
    async with a.subscribe("t.x") as events:
        await send(b, [0], size=3_000_000)
        async with trio.open_nursery() as nursery:
            nursery.start_soon(expect, events, range(300))
            await send(b, range(1, 300), size=KB)
            await b.flush()


@pytest.mark.parametrize(("size", "names", "count"), [(20_000, 1, 2500), (0, 200, 1000)])
@on_swarm(1, mtu=16_384)
async def test_a_stalled_subscriber_costs_bounded_memory_on_both_sides(swarm, size, names, count):
    def held():
        gc.collect()
        return tracemalloc.get_traced_memory()[0] / 2**20

    async def flood(publisher):
        for _ in range(count):
            await publisher.publish("t.x", attributes, bytes(size))
        await trio.sleep(2)
        held_by_both = held()
        await swarm.kill(publisher)
        return held_by_both

    attributes = {f"a{n}": n for n in range(names)}
    async with swarm.peers[0].subscribe("t.x"):
        tracemalloc.start()
        try:
            both = await flood(await swarm.client())
            await trio.sleep(30)
            subscriber = held()
        finally:
            tracemalloc.stop()
    assert 1 < subscriber < 6
    assert 1 < both - subscriber < 20
