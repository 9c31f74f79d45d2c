import contextlib

import pytest
import trio

from ringway import BadInput, Denied, Missed, Unavailable
from ringway_overlay.tasks import open_nursery
from tests.peers.pubsub.scenarios import drain, every_overlay, on_swarm
from tests.peers.streams import scenarios


async def retain(peer, subject, n, **options):
    await peer.publish(subject, {"n": n}, retain=True, **options)


async def kept(peer, pattern=">", where=None):
    return {e.subject: e.attributes["n"] for e in await peer.retained(pattern, where)}


def holders(swarm):
    return scenarios.holders(swarm, "retained")


@every_overlay
@on_swarm(5)
async def test_a_subscriber_that_comes_long_after_gets_the_retained_event(swarm, overlay):
    publisher = await swarm.client(swarm.peers[0].invite(allow=["pub:t.>"], name="sensor"))
    await retain(publisher, "t.x", 1)
    await publisher.publish("t.x", {"n": 2}, b"last", retain=True)
    await publisher.publish("t.x", {"n": 3})
    await swarm.leave(publisher)
    await swarm.kill(holders(swarm)[0])
    await trio.sleep(120)
    async with (await swarm.client()).subscribe("t.*", retained=True) as events:
        event = await events.receive()
        assert (event.attributes, event.data, event.retained) == ({"n": 2}, b"last", True)
        assert (event.publisher, event.sender, event.seq) == (publisher.id, "sensor", 2)
        await retain(swarm.peers[0], "t.x", 4)
        assert not (await events.receive()).retained
        assert await drain(events) == []


@on_swarm(3)
async def test_only_those_who_ask_get_retained_events_and_only_those_that_match(swarm):
    host = swarm.peers[0]
    assert await kept(host) == await kept(host, "t.x") == {}
    for n, subject in enumerate(["t.a", "t.b", "t.b.c", "t", "tt.a", "u.a"]):
        await retain(host, subject, n)
    assert await kept(host, "t.*") == {"t.a": 0, "t.b": 1}
    assert await kept(host, "t.>", "n > 0") == {"t.b": 1, "t.b.c": 2}
    assert await kept(host, "*.a") == {"t.a": 0, "tt.a": 4, "u.a": 5}
    assert await kept(host, "t") == {"t": 3}
    async with host.subscribe(">") as events:
        assert await drain(events) == []


@pytest.mark.parametrize("seed", [1, 2])
@on_swarm(4)
async def test_whenever_a_subscriber_comes_there_is_no_gap_or_repeat(swarm, seed):
    """Two publishers take turns, so one's live event may be older than the other's retained."""
    publishers, histories = [await swarm.client() for _ in range(2)], []
    await retain(publishers[0], "t.x", 0)

    async def come(subscriber, after):
        await trio.sleep(after)
        async with subscriber.subscribe("t.x", retained=True) as events:
            histories.append(await drain(events, quiet=3))

    async with open_nursery() as nursery:
        for turn in range(16):
            nursery.start_soon(come, swarm.peers[turn % 4], turn * 0.137)
        for n in range(1, 30):
            await retain(publishers[n % 2], "t.x", n, wait="received" if seed == 1 else "buffered")
    assert len({history[0] for history in histories}) > 4
    for history in histories:
        assert history == list(range(history[0], 30))


@on_swarm(3)
async def test_many_events_are_retained_by_the_batch_and_read_by_the_page(swarm):
    peer, attributes = await swarm.client(), {}

    def events():
        for n in range(2500):
            attributes["n"] = n
            yield f"t.{n % 2000}", attributes, b""
        yield "t.*", None, b""

    async with peer.subscribe("t.>") as live:
        with pytest.raises(BadInput, match="wildcard"):
            await peer.publish_many(events(), retain=True)
        assert await drain(live) == list(range(2500))
    async with peer.subscribe("t.>", retained=True) as late:
        assert await drain(late) == list(range(500, 2500))
    assert await peer.clear_retained("t.>", where="n >= 1000") == 1500
    assert sorted((await kept(peer)).values()) == list(range(500, 1000))


@on_swarm(3)
async def test_a_cleared_subject_has_no_retained_event_until_the_next(swarm):
    host = swarm.peers[0]
    await retain(host, "t.x", 1)
    await retain(host, "t.y", 2)
    assert [await host.clear_retained("t.x") for _ in range(2)] == [1, 0]
    assert await kept(host) == {"t.y": 2}
    await retain(host, "t.x", 3)
    assert await kept(host) == {"t.x": 3, "t.y": 2}


@on_swarm(3)
async def test_rights_limit_what_is_retained_read_and_cleared(swarm):
    host = swarm.peers[0]
    for n in range(4):
        await retain(host, f"t.{n}", n)
    rights = ["sub:t.* where n >= 2", "pub:t.* where n = 1"]
    guest = await swarm.client(host.invite(allow=rights))
    assert await kept(guest, "t.*") == {"t.2": 2, "t.3": 3}
    for refused in (lambda: kept(guest), lambda: retain(guest, "t.0", 0)):
        with pytest.raises(Denied):
            await refused()
    assert await guest.clear_retained("t.*") == 1
    assert await kept(host) == {"t.0": 0, "t.2": 2, "t.3": 3}


@on_swarm(7)
async def test_an_event_that_cannot_be_stored_does_not_go_live(swarm):
    publisher, subscriber = await swarm.client(), await swarm.client()
    await retain(publisher, "t.x", 0)
    async with subscriber.subscribe("t.x") as live:
        await swarm.kill(*holders(swarm))
        with pytest.raises(Unavailable, match="not published"):
            await retain(publisher, "t.x", 1)
        await publisher.publish("t.x", {"n": 2}, wait="live")  # the root group may be down too
        assert await drain(live) == [2]
    assert publisher.statistics().events_published == 2
    with pytest.raises(Unavailable, match="has no majority in reach"):
        await kept(subscriber, "t.x")


@on_swarm(3)
async def test_a_cancelled_retain_does_not_make_the_next_event_look_like_a_repeat(swarm):
    publisher = await swarm.client()
    await retain(publisher, "t.x", 0)
    for attempt in range(1, 30):
        with trio.move_on_after(attempt * 0.005):
            await retain(publisher, "t.x", attempt)
        async with swarm.peers[0].subscribe("t.x", retained=True) as events:
            await publisher.publish("t.x", {"n": -1}, wait="received")
            assert (await drain(events, quiet=0.1))[-1] == -1


@on_swarm(5)
async def test_a_minority_neither_retains_nor_reads_and_then_has_the_majoritys_event(swarm):
    await retain(swarm.peers[0], "t.x", 0)
    leader, *followers = holders(swarm)
    bystander = next(host for host in swarm.peers if host not in (leader, *followers))
    swarm.partition([leader, bystander])
    await trio.sleep(30)
    with pytest.raises(Unavailable, match="not published, but may be retained"):
        await retain(leader, "t.x", 1)
    await retain(followers[0], "t.x", 2)
    with pytest.raises(Unavailable):
        await kept(leader, "t.x")
    swarm.heal()
    await swarm.settle()
    await trio.sleep(20)
    assert [await kept(host) for host in (leader, *followers)] == [{"t.x": 2}] * 3


@on_swarm(3)
async def test_a_retained_event_reaches_mailboxes_too(swarm):
    host = swarm.peers[0]
    await host.create_mailbox("m", "t.x")
    await retain(host, "t.x", 1, wait="received")
    assert (await host.mailbox("m").status()).backlog == 1


@on_swarm(3)
async def test_a_filtered_right_cannot_replace_an_event_outside_its_filter(swarm):
    host = swarm.peers[0]
    await retain(host, "t.x", 9)
    guest = await swarm.client(host.invite(allow=["pub:t.* where n < 5"]))
    events = [(subject, {"n": 1}, b"") for subject in ("t.a", "t.x", "t.b")]
    with pytest.raises(Denied, match=r"on t\.x is outside the filter"):
        await guest.publish_many(events, retain=True)
    await retain(guest, "t.a", 2)
    assert await kept(host) == {"t.a": 2, "t.x": 9}


@on_swarm(3)
async def test_publishers_that_race_are_seen_in_the_order_in_which_they_were_stored(swarm):
    async def count(peer, first):
        for n in range(first, 60, 3):
            await retain(peer, "t.x", n)

    one, other = await swarm.client(), await swarm.client()
    async with one.subscribe("t.x", retained=True) as a, other.subscribe(">", retained=True) as b:
        async with open_nursery() as nursery:
            for first, host in enumerate(swarm.peers):
                nursery.start_soon(count, host, first)
        seen = await drain(a, quiet=3)
        assert seen == await drain(b, quiet=3)
    assert sorted(seen) == list(range(60))
    assert await kept(one) == {"t.x": seen[-1]}


@pytest.mark.parametrize("fault", ["paused", "cut off"])
@on_swarm(3)
async def test_a_subscription_ends_on_the_last_events_that_it_was_away_for(swarm, fault):
    subscriber, last = await swarm.client(), {}
    await retain(swarm.peers[0], "t.x", 0)
    async with subscriber.subscribe("t.*", retained=True) as events:
        swarm.pause(subscriber) if fault == "paused" else swarm.partition([subscriber])
        await trio.sleep(40)
        publisher = await swarm.client()
        for n, subject in enumerate(["t.x", "t.y", "t.x"], 1):
            await retain(publisher, subject, n)
        await swarm.kill(publisher)
        await trio.sleep(80)
        await retain(swarm.peers[0], "u", 0)
        swarm.resume(subscriber) if fault == "paused" else swarm.heal()
        with trio.move_on_after(30):
            while True:
                with contextlib.suppress(Missed):
                    event = await events.receive()
                    last[event.subject] = event.attributes["n"]
    assert last == {"t.x": 3, "t.y": 2}


@on_swarm(1)
async def test_a_large_event_is_retained_whole_and_its_room_is_given_back(swarm):
    (host,), data = swarm.peers, bytes(range(256)) * 3000
    await host.publish("t.x", None, data, retain=True)
    assert [event.data for event in await host.retained("t.x")] == [data]
    await host.clear_retained("t.x")
    await trio.sleep(70)
    assert scenarios.replica_of(host, "retained").record.size < 2000


@on_swarm(1, bandwidth=250_000)
async def test_a_retained_event_does_not_overtake_its_publishers_slow_earlier_ones(swarm):
    publisher, subscriber = await swarm.client(), await swarm.client()
    await retain(publisher, "t.x", 0)
    async with subscriber.subscribe("t.*", retained=True) as events:
        await publisher.publish("t.large", {"n": 1}, bytes(1 << 20))
        await publisher.publish("t.x", {"n": 2})
        await retain(publisher, "t.x", 3)
        assert await drain(events, quiet=10) == [0, 1, 2, 3]


@on_swarm(1, latency=0.002)
async def test_a_slow_reader_gets_changes_that_only_their_publishers_still_have(swarm):
    publishers, subscriber = [await swarm.client() for _ in range(2)], await swarm.client()
    async with subscriber.subscribe("t.*", retained=True) as events:
        await retain(publishers[1], "t.y", 0, wait="received")
        await publishers[0].publish("t.large", {"n": 1}, bytes(5 << 20), wait="received")
        await trio.sleep(1)
        for n in range(2, 10):
            await retain(publishers[n % 2], "t.x", n)
        await trio.sleep(80)
        assert await drain(events, quiet=10) == list(range(10))


@on_swarm(3)
async def test_an_event_that_was_stored_but_never_published_holds_no_later_one_up(swarm):
    publisher, subscriber = await swarm.client(), await swarm.client()
    async with subscriber.subscribe("t.x", retained=True) as events:
        await retain(publisher, "t.x", 0, wait="received")
        with trio.move_on_after(0.01):
            await retain(publisher, "t.x", 1)
        with trio.fail_after(1):
            await retain(publisher, "t.x", 2, wait="received")
        assert await drain(events) == [0, 1, 2]
