import pytest
import trio

from ringway import Missed, Unavailable
from ringway.pubsub.subscribe.receiver import Receiver
from ringway_overlay.tasks import open_background

from .scenarios import (
    LAPSE,
    assert_accounts_for,
    by_rank,
    drain,
    every_overlay,
    expect,
    on_swarm,
    send,
    stop_forwarding,
)

hosts_and_clients = pytest.mark.parametrize("kind", ["host", "client"])


async def one_of(swarm, kind):
    return await swarm.client() if kind == "client" else swarm.peers[-1]


async def mend(swarm):
    swarm.heal()
    await swarm.settle()


@every_overlay
@hosts_and_clients
@on_swarm(5, aged=True)
async def test_a_cut_off_publisher_fails_to_flush_and_delivers_once_it_is_back(
    swarm, overlay, kind
):
    publisher = await one_of(swarm, kind)
    async with swarm.peers[0].subscribe("t.x") as events:
        await send(publisher, [0])
        await publisher.flush()
        swarm.partition([publisher])
        await send(publisher, [1])
        for _ in range(2):
            with trio.fail_after(30), pytest.raises(Unavailable):
                await publisher.flush()
            await trio.sleep(20)
        await mend(swarm)
        await publisher.flush()
        assert swarm.peers[0].statistics().events_received == 2
        await expect(events, [0, 1])


@hosts_and_clients
@on_swarm(4, aged=True)
async def test_a_publisher_that_starts_while_cut_off_raises(swarm, kind):
    publisher = await one_of(swarm, kind)
    swarm.partition([publisher])
    with trio.fail_after(45), pytest.raises(Unavailable):  # noqa: PT012 - either may be the one
        await send(publisher, [0])
        await publisher.flush()


@hosts_and_clients
@on_swarm(3, aged=True)
async def test_a_cut_off_publisher_whose_events_had_all_arrived_leaves_quietly(swarm, kind):
    publisher = await one_of(swarm, kind)
    async with swarm.peers[0].subscribe("t.x"):
        await send(publisher, [0])
        await trio.sleep(5)
        swarm.partition([publisher])
        await trio.sleep(30)
        await swarm.leave(publisher)


@on_swarm(3)
async def test_a_cut_off_publisher_with_a_full_log_raises(swarm, small_buffers):
    publisher = await swarm.client()
    await send(publisher, [0])
    swarm.partition([publisher])
    await trio.sleep(6)
    with trio.fail_after(30), pytest.raises(Unavailable, match="cannot be reached"):
        await send(publisher, range(500), size=1000)


@every_overlay
@hosts_and_clients
@on_swarm(4, aged=True)
async def test_a_cut_off_peer_cannot_subscribe(swarm, overlay, kind):
    reader = await one_of(swarm, kind)
    swarm.partition([reader])
    with trio.fail_after(30), pytest.raises(Unavailable):
        async with reader.subscribe("t.x"):
            pass


@on_swarm(3)
async def test_a_flush_fails_over_a_live_subscriber_that_it_cannot_reach(swarm, world):
    reader, publisher = await swarm.client(), await swarm.client()
    pair = {swarm.site(reader).ip, swarm.site(publisher).ip}
    async with reader.subscribe("t.x") as events:
        world.taps.append(lambda _, source, to: {source[0], to[0]} == pair)
        stop_forwarding(world)
        await send(publisher, [0])
        with pytest.raises(Unavailable, match="out of reach"):
            await publisher.flush()
        world.taps.clear()
        await publisher.flush()
        await expect(events, [0])


@on_swarm(3)
async def test_a_subscriber_that_cannot_reach_a_publisher_misses_nothing(swarm, world):
    reader, publisher = await swarm.client(), await swarm.client()
    pair = {swarm.site(reader).ip, swarm.site(publisher).ip}
    await send(publisher, [0])
    world.taps.append(lambda _, source, to: {source[0], to[0]} == pair)
    stop_forwarding(world)
    async with reader.subscribe("t.x") as events:
        await send(publisher, [1])
        await trio.sleep(15)
        world.taps.clear()
        assert await drain(events, quiet=5) == [1]


@pytest.mark.parametrize("ending", ["closed", "cancelled", "left"])
@on_swarm(3)
async def test_a_flush_does_not_wait_for_a_subscriber_that_has_gone(swarm, small_buffers, ending):
    reader, publisher = await swarm.client(), swarm.peers[0]
    with trio.CancelScope() as scope:
        async with reader.subscribe("t.x"):
            await send(publisher, range(120), size=1000)
            if ending == "left":
                await swarm.leave(reader)
            elif ending == "cancelled":
                scope.cancel()
                await trio.lowlevel.checkpoint()
    with trio.fail_after(1):
        await send(publisher, range(500), size=1000)
        await publisher.flush()


@every_overlay
@hosts_and_clients
@pytest.mark.parametrize("count", [1, 500])
@on_swarm(4, aged=True)
async def test_a_flush_outlasts_a_crashed_subscriber_without_raising(
    swarm, small_buffers, overlay, kind, count
):
    reader, publisher = await one_of(swarm, kind), swarm.peers[0]
    async with reader.subscribe("t.x"):
        await send(publisher, [0])
        await publisher.flush()
        await swarm.kill(reader)
    with trio.fail_after(25):
        await send(publisher, range(count), size=1000)
        await publisher.flush()


@on_swarm(3)
async def test_a_new_publisher_outlasts_the_lease_of_a_crashed_subscriber(swarm):
    reader = await swarm.client()
    async with reader.subscribe("t.x"):
        await swarm.kill(reader)
    with trio.fail_after(15):
        await send(swarm.peers[0], [0])
        await swarm.peers[0].flush()


@hosts_and_clients
@pytest.mark.parametrize("outage", [3, 12, 40])
@on_swarm(4, aged=True)
async def test_a_subscriber_catches_up_after_an_outage(swarm, kind, outage):
    reader, publisher = await one_of(swarm, kind), swarm.peers[0]
    async with reader.subscribe("t.x") as events:
        await send(publisher, [0])
        await expect(events, [0])
        swarm.partition([reader])
        for n in range(outage):
            await send(publisher, [1 + n])
            await trio.sleep(1)
        swarm.heal()
        with trio.fail_after(3 if outage < 10 else 25):
            if outage > 10:
                with pytest.raises(Missed, match="lease had lapsed"):
                    await events.receive()
            await expect(events, range(1, 1 + outage))
        assert await drain(events, quiet=30) == []


@on_swarm(3)
async def test_a_subscriber_to_rare_events_catches_up_with_no_alarm_over_their_publisher(swarm):
    reader, publisher = await swarm.client(), swarm.peers[0]
    async with reader.subscribe("t.x", where="n > 0") as events:
        await send(publisher, [1, 0])
        await trio.sleep(70)
        swarm.partition([reader])
        await trio.sleep(25)
        await send(publisher, [2])
        swarm.heal()
        assert await drain(events, quiet=30) == [1, LAPSE, 2]


@on_swarm(3)
async def test_a_burst_during_a_short_outage_waits_for_the_subscriber(swarm, small_buffers):
    reader, publisher = await swarm.client(), swarm.peers[0]
    async with reader.subscribe("t.x") as events, trio.open_nursery() as nursery:
        await send(publisher, [0])
        swarm.partition([reader])
        nursery.start_soon(send, publisher, range(1, 500), "t.x", 1000)
        await trio.sleep(5)
        swarm.heal()
        await expect(events, range(500))


@on_swarm(3)
async def test_a_subscriber_skipped_during_an_outage_is_told_the_count(swarm, world, small_buffers):
    reader, publisher = await swarm.client(), await swarm.client()
    pair = {swarm.site(reader).ip, swarm.site(publisher).ip}
    async with reader.subscribe("t.x") as events:
        await send(publisher, [0])
        await publisher.flush()
        world.taps.append(lambda _, source, to: {source[0], to[0]} == pair)
        stop_forwarding(world)
        await send(publisher, range(1, 500), size=1000)
        await trio.sleep(5)
        world.taps.clear()
        assert_accounts_for(await drain(events, quiet=5), 500)


@hosts_and_clients
@on_swarm(4, aged=True)
async def test_an_outage_that_outlasts_the_log_ends_in_missed(swarm, kind):
    reader, publisher = await one_of(swarm, kind), swarm.peers[0]
    async with reader.subscribe("t.x") as events:
        await send(publisher, [0])
        await expect(events, [0])
        swarm.partition([reader])
        await send(publisher, [1])
        await trio.sleep(80)
        await send(publisher, [2])
        await mend(swarm)
        lapse, missed, last = await drain(events, quiet=30)
    assert (lapse, missed.publisher, missed.count, last) == (LAPSE, publisher.id, None, 2)


@every_overlay
@hosts_and_clients
@on_swarm(4, aged=True)
async def test_a_publisher_that_left_during_an_outage_ends_in_missed(swarm, overlay, kind):
    reader, publisher = await one_of(swarm, kind), await swarm.client()
    async with reader.subscribe("t.x") as events:
        await send(publisher, [0])
        await expect(events, [0])
        swarm.partition([reader])
        await send(publisher, [1])
        await swarm.leave(publisher)
        await trio.sleep(10)
        await mend(swarm)
        lapse, missed = await drain(events, quiet=40)
    assert (lapse, missed.publisher, missed.count) == (LAPSE, publisher.id, None)


@on_swarm(3)
async def test_an_outage_raises_no_alarm_over_publishers_that_were_done_before_it(swarm):
    reader, crashed, left = [await swarm.client() for _ in range(3)]
    async with reader.subscribe("t.x") as events:
        await send(crashed, [0])
        await expect(events, [0])
        await swarm.kill(crashed)
        await trio.sleep(60)
        await send(left, [1])
        await swarm.leave(left)
        async with swarm.peers[0].advertise("t.x") as out:
            await send(out, [2])
        await trio.sleep(1)
        swarm.partition([reader])
        await trio.sleep(20)
        swarm.heal()
        assert await drain(events, quiet=40) == [1, 2, LAPSE]


@pytest.mark.parametrize("seed", range(2))
@on_swarm(3, loss=0.1, reordering=0.2)
async def test_a_crashed_publisher_has_delivered_a_prefix(swarm, seed):
    publisher = await swarm.client()
    async with swarm.peers[0].subscribe("t.x") as events:
        await send(publisher, range(1000), size=1000)
        await expect(events, range(100))
        await swarm.kill(publisher)
        rest = await drain(events, quiet=40)
    assert rest == list(range(100, 100 + len(rest)))
    assert len(rest) < 900


@every_overlay
@hosts_and_clients
@on_swarm(5, aged=True)
async def test_a_publisher_restarted_with_its_identity_publishes_at_once(swarm, overlay, kind):
    publisher = await one_of(swarm, kind)
    async with swarm.peers[0].subscribe("t.x") as events:
        await send(publisher, range(5))
        await publisher.flush()
        publisher = await swarm.restart(publisher)
        with trio.fail_after(2):
            await send(publisher, range(5, 8))
            await expect(events, range(8))
        async with swarm.peers[1].subscribe("t.x") as later:
            await send(publisher, [8])
            await expect(later, [8])


@hosts_and_clients
@on_swarm(4, aged=True)
async def test_a_restarted_subscriber_subscribes_afresh(swarm, kind):
    reader, publisher = await one_of(swarm, kind), swarm.peers[0]
    async with reader.subscribe("t.x"):
        await send(publisher, [0])
        reader = await swarm.restart(reader)
    async with reader.subscribe("t.x") as events:
        await send(publisher, [1])
        await publisher.flush()
        assert await drain(events) == [1]


@every_overlay
@on_swarm(5, aged=True)
async def test_a_subscription_survives_the_restart_of_every_host(swarm, overlay):
    reader, publisher = await swarm.client(), await swarm.client()
    async with reader.subscribe("t.x") as events:
        hosts = by_rank(swarm)
        await swarm.kill(*hosts)
        async with trio.open_nursery() as nursery:
            for host in hosts:
                nursery.start_soon(swarm.restart, host)
        await swarm.settle()
        await send(publisher, [0])
        await swarm.leave(publisher)
        # Hosts that start together may form two overlays for a while, whose merge is a lapse.
        assert await drain(events) in ([0], [LAPSE, 0], [0, LAPSE])


@on_swarm(3)
async def test_a_reader_that_is_waiting_when_its_peer_is_killed_is_woken(swarm):
    peer = swarm.peers[0]
    async with peer.subscribe("t.x") as events, open_background() as nursery:
        nursery.start_soon(swarm.kill, peer)
        with pytest.raises(Unavailable, match="closed"):
            await events.receive()


@on_swarm(4, aged=True)
async def test_a_slow_answer_brings_no_event_from_before_the_subscription(swarm, monkeypatch):
    run_stream, delays = Receiver.run_stream, [8]

    async def run_stream_late(*arguments):
        await trio.sleep(delays.pop() if delays else 0)
        await run_stream(*arguments)

    monkeypatch.setattr(Receiver, "run_stream", run_stream_late)
    publisher, reader = await swarm.client(), await swarm.client()
    await send(publisher, [0])
    swarm.partition([publisher])
    await trio.sleep(1)
    async with reader.subscribe("t.x") as events:
        await send(publisher, [1])
        await mend(swarm)
        assert await drain(events, quiet=30) == [1]
