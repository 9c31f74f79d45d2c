"""Relay trees in good health. A small fan-out makes a few peers grow a deep tree."""

import functools

import pytest
import trio

from ringway import Denied, Unavailable
from ringway.inspection import Internals
from ringway.pubsub.protocol import (
    BRANCH,
    FEED,
    Accept,
    Interest,
    Join,
    Leave,
    Origin,
    RelayRequest,
    Report,
    StreamOffer,
)
from ringway.testing import Trees, open_swarm
from ringway_overlay.link import Contact
from ringway_overlay.packing import pack

from .scenarios import (
    copies_sent,
    drain,
    every_overlay,
    expect,
    expect_all,
    on_swarm,
    relays,
    send,
    subscribed,
)


@on_swarm(41)
async def test_past_sixteen_subscribers_no_peer_sends_an_event_more_than_sixteen_times(swarm):
    publisher, *readers = swarm.peers
    async with subscribed(readers) as subscriptions:
        await send(publisher, range(10))
        await publisher.flush()
        assert [reader.statistics().events_received for reader in readers] == [10] * 40
        await expect_all(subscriptions, range(10))
    assert max(copies_sent(swarm.peers)) == 16 * 10
    assert sum(copies_sent(swarm.peers)) == 40 * 10
    statistics = publisher.statistics()
    assert (statistics.events_delivered, statistics.subscribers_reached) == (400, 40)


@every_overlay
@pytest.mark.parametrize("running", [False, True])
@on_swarm(10, fan_out=2)
async def test_a_deep_tree_keeps_its_fan_out(swarm, overlay, running):
    publisher, *readers = swarm.peers
    await send(publisher, [-1] * running)
    async with subscribed(readers) as subscriptions:
        await send(publisher, range(5))
        await expect_all(subscriptions, range(5))
    assert max(copies_sent(swarm.peers)) == 2 * 5


@on_swarm(4, fan_out=3)
async def test_a_relayed_event_names_its_publisher(swarm):
    publisher = await swarm.client(swarm.peers[0].invite(allow=["pub:t.>"], name="alice"))
    async with subscribed(swarm.peers) as subscriptions:
        await send(publisher, [0])
        events = [await each.receive() for each in subscriptions]
    assert relays(swarm)
    assert {(e.publisher, e.sender, e.seq) for e in events} == {(publisher.id, "alice", 1)}


@on_swarm(3, fan_out=4)
async def test_hosts_relay_for_their_clients_and_clients_never_do(swarm):
    publisher, *readers = [await swarm.client() for _ in range(9)]
    async with subscribed(readers) as subscriptions:
        await send(publisher, range(5))
        await expect_all(subscriptions, range(5))
    assert max(copies_sent([publisher, *swarm.peers])) <= 4 * 5
    assert not any(copies_sent(readers))


@on_swarm(1, fan_out=2)
async def test_where_hosts_are_too_few_for_the_bound_they_share_the_excess(swarm):
    publisher, *readers = [await swarm.client() for _ in range(12)]
    async with subscribed(readers) as subscriptions:
        await send(publisher, [0])
        await expect_all(subscriptions, [0])
    assert copies_sent([publisher, *swarm.peers]) == [6, 6]


@on_swarm(7, fan_out=3)
async def test_a_newcomer_goes_under_a_filter_that_covers_its_own(swarm):
    publisher, *readers = swarm.peers
    wide = [f"n BETWEEN {low} AND {low + 99}" for low in (0, 100, 200)]
    narrow = [f"n BETWEEN {low} AND {low + 9}" for low in (200, 0, 100)]
    await send(publisher, [-1])
    async with subscribed(readers, wide + narrow) as subscriptions:
        assert publisher.statistics().filters_held == 3
        await send(publisher, [5, 50, 105, 205])
        found = [await drain(each) for each in subscriptions]
    assert found == [[5, 50], [105], [205], [205], [5], [105]]
    assert relays(swarm) == readers[:3]
    assert sum(copies_sent(swarm.peers)) == sum(map(len, found))


@on_swarm(12, fan_out=3)
async def test_an_event_reaches_no_subscriber_that_neither_wants_nor_relays_it(swarm):
    publisher, *readers = swarm.peers
    async with subscribed(readers, [f"n = {n}" for n in range(11)]):
        await send(publisher, range(11))
        await publisher.flush()
        leaves = [reader for reader in readers[1:] if reader not in relays(swarm)]
        before = [leaf.statistics().bytes_received for leaf in leaves]
        await send(publisher, [0], size=200_000)
        await publisher.flush()
        after = [leaf.statistics().bytes_received for leaf in leaves]
    assert len(leaves) > 3
    assert max(b - a for a, b in zip(before, after, strict=True)) < 20_000


@on_swarm(8, fan_out=2)
async def test_an_event_that_matches_nobody_in_a_tree_stays_with_its_publisher(swarm):
    publisher = await swarm.client()
    async with subscribed(swarm.peers, [f"n = {n}" for n in range(8)]):
        await send(publisher, [0])
        await publisher.flush()
        await trio.sleep(0.2)
        before = publisher.statistics()
        await send(publisher, range(100, 2000))
        await publisher.flush()
        await trio.sleep(0.2)
        after = publisher.statistics()
        assert after.events_sent == before.events_sent
        assert after.bytes_sent - before.bytes_sent < 200  # it may ask whether there are mailboxes


@pytest.mark.parametrize("covering", range(3))
@on_swarm(9, fan_out=2)
async def test_removing_a_covering_subscription_uncovers_the_others_without_a_gap(swarm, covering):
    publisher, *readers = swarm.peers
    wide = readers.pop(covering)

    async def stream():
        for n in range(200):
            await send(publisher, [n])
            await trio.sleep(0.01)

    await send(publisher, [-1])
    async with trio.open_nursery() as nursery, subscribed([wide]) as (everything,):
        filters = [f"n >= {10 * n}" for n in range(7)]
        async with subscribed(readers, filters) as subscriptions:
            nursery.start_soon(stream)
            await expect(everything, range(100))
            await everything.__aexit__(None, None, None)
            for n, events in enumerate(subscriptions):
                await expect(events, range(10 * n, 200))


@pytest.mark.parametrize("seed", range(2))
@on_swarm(12, fan_out=2, loss=0.05, reordering=0.1)
async def test_subscriptions_that_join_mid_stream_start_where_they_are_entered(swarm, seed):
    publisher, *readers = swarm.peers

    async def read(reader, delay):
        await trio.sleep(delay)
        called = publisher.statistics().events_published
        async with reader.subscribe("t.x") as events:
            entered = publisher.statistics().events_published
            found = await drain(events, quiet=8)
        assert called <= found[0] <= entered
        assert found == list(range(found[0], 300))

    async with trio.open_nursery() as nursery:
        for position, reader in enumerate(readers):
            nursery.start_soon(read, reader, 0.2 * position)
        for n in range(300):
            await send(publisher, [n])
            await trio.sleep(0.02)


@on_swarm(7, fan_out=3)
async def test_a_tree_flattens_as_it_empties_and_leaves_nothing_behind(swarm):
    publisher, *readers = swarm.peers
    async with subscribed(readers[3:]) as staying, publisher.advertise("t.x") as out:
        async with subscribed(readers[:3]):
            await send(out, [0])
            await publisher.flush()
            assert relays(swarm)
        await trio.sleep(1)
        assert [p.statistics().subscriptions_tracked for p in swarm.peers] == [3] + [0] * 6
        await send(out, [1])
        await expect_all(staying, [0, 1])


@on_swarm(7, fan_out=2)
async def test_relays_let_go_when_an_advertisement_ends(swarm):
    publisher, *readers = swarm.peers
    async with subscribed(readers) as subscriptions, publisher.advertise("t.*", "n < 0"):
        for n in range(2):
            async with publisher.advertise("t.x") as out:
                await send(out, [n])
        await expect_all(subscriptions, [0, 1])
    await trio.sleep(1)
    assert not any(peer.statistics().subscriptions_tracked for peer in swarm.peers)


@on_swarm(3, fan_out=2)
async def test_a_relay_keeps_to_a_subscribers_rights(swarm):
    publisher = await swarm.client()
    tickets = [swarm.peers[0].invite(allow=[f"sub:t.> where n >= {n}"]) for n in range(4)]
    async with subscribed([await swarm.client(each) for each in tickets]) as subscriptions:
        await send(publisher, range(5))
        await publisher.flush()
        assert [await drain(each) for each in subscriptions] == [[*range(n, 5)] for n in range(4)]
    assert relays(swarm)


@on_swarm(5, fan_out=2)
async def test_a_relay_passes_on_nothing_outside_its_publishers_rights(swarm):
    publisher = await swarm.client(swarm.peers[0].invite(allow=["pub:t.> where n < 1"]))
    Internals(publisher).pubsub.publisher.permission = Internals(
        swarm.peers[0]
    ).pubsub.publisher.permission
    async with subscribed(swarm.peers) as subscriptions:
        await publisher.publish("t.x", {"n": 0}, wait="received")
        with pytest.raises(Denied):
            await publisher.publish("t.x", {"n": 1}, wait="received")
        assert [await drain(each) for each in subscriptions] == [[0]] * 5


@on_swarm(1)
async def test_a_client_cannot_speak_for_another_publisher(swarm):
    (host,), client = swarm.peers, await swarm.client()
    to, origin = Contact(host.id, host.addresses), Origin(host.id, b"", "host")
    for method, request, answer in (
        (FEED, StreamOffer(0, origin), Accept),
        (BRANCH, RelayRequest(origin), Report),
    ):
        with (
            await Internals(client).rpc.open_stream(to, method, request) as stream,
            pytest.raises(Denied),
        ):
            await stream.receive(answer)


@on_swarm(5, fan_out=2, mtu=16_384)
async def test_a_large_event_goes_through_relays_between_small_ones(swarm):
    publisher, *readers = swarm.peers
    async with subscribed(readers) as subscriptions:
        for n, size in enumerate([1, 5 << 20, 1]):
            await send(publisher, [n], size=size)
        await expect_all(subscriptions, range(3))
    assert max(copies_sent(swarm.peers)) == 2 * 3


async def test_a_tree_carries_a_burst_over_real_udp(small_buffers):
    async with open_swarm(8, trees=Trees(fan_out=2)) as swarm:
        publisher, *readers = swarm.peers
        async with subscribed(readers) as subscriptions, trio.open_nursery() as nursery:
            nursery.start_soon(send, publisher, range(500), "t.x", 500)
            await expect_all(subscriptions, range(500))
        assert relays(swarm)


@on_swarm(2, fan_out=3)
async def test_a_host_with_many_subscriptions_gets_one_copy_for_most_of_them(swarm):
    publisher, reader = swarm.peers
    async with subscribed([reader] * 30) as subscriptions:
        await send(publisher, [0])
        await expect_all(subscriptions, [0])
    assert copies_sent(swarm.peers) == [3, 0]


@pytest.mark.parametrize("clients", [False, True])
@on_swarm(7, fan_out=3)
async def test_the_fan_out_holds_when_the_first_subscribers_of_each_host_close(swarm, clients):
    publisher = await swarm.client()
    later = [await swarm.client() for _ in range(8)] if clients else swarm.peers * 2
    await send(publisher, [0])
    async with subscribed(swarm.peers) as first, subscribed(later) as subscriptions:
        for events in first:
            await events.__aexit__(None, None, None)
            await trio.sleep(0.3)
        await trio.sleep(5)
        await publisher.publish("t.x", {"n": 1}, wait="received")
        await expect_all(subscriptions, [1])
    assert max(copies_sent([publisher, *swarm.peers])) <= 3


@pytest.mark.parametrize("count", [1, 5])
@on_swarm(5, fan_out=2)
async def test_an_advertisement_that_comes_and_goes_raises_no_alarm(swarm, count):
    publisher = await swarm.client()
    async with subscribed(swarm.peers[:count], ["n > 1"] * count) as subscriptions:
        for n in range(3):
            async with publisher.advertise("t.x") as out:
                await send(out, [n])
            await trio.sleep(65)
        assert [await drain(each) for each in subscriptions] == [[2]] * count


@on_swarm(2, latency=0.001)
async def test_a_relay_outlives_recipients_that_leave_as_they_join(swarm):
    (host, reader), client = swarm.peers, await swarm.client()
    to, at = (Contact(peer.id, peer.addresses) for peer in swarm.peers)
    async with reader.subscribe("t.x") as events:
        (number,) = Internals(reader).pubsub.subscriber._receivers
        with await Internals(client).rpc.open_stream(to, BRANCH, RelayRequest()) as stream:
            for n in range(60):
                await stream.send(pack([Join(at, number, Interest("t.x"), 0, 0.0, None)]))
                await trio.sleep(n % 6 * 0.002)
                await stream.send(pack([Leave((at.id, number))]))
        await send(host, [0])
        await expect(events, [0])


@on_swarm(1)
async def test_a_publisher_holds_one_place_at_a_relay(swarm):
    (host,), client = swarm.peers, await swarm.client()
    open_relay = functools.partial(
        Internals(client).rpc.open_stream, Contact(host.id, host.addresses), BRANCH, RelayRequest()
    )
    with await open_relay() as first:
        await first.receive(Report)
        with await open_relay(), pytest.raises(Unavailable):
            await first.receive(Report)
