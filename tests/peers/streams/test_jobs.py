"""A mailbox as a queue of jobs: knowing that one is stored, delays, long jobs and dead letters."""

import math

import pytest
import trio

from ringway import BadInput, NotStored
from ringway.streams.definition import MAX_HOLD
from ringway.streams.machine import loans, repeats
from ringway_overlay.tasks import open_nursery
from tests.peers.pubsub.scenarios import on_swarm, send
from tests.peers.streams.scenarios import filled, holders, maybe, read_all, rows_on, work


def numbers(letters):
    return [letter.attributes["n"] for letter in letters]


@on_swarm(1, latency=0.001)
async def test_waiting_until_stored_waits_for_no_subscriber(swarm):
    publisher, stalled = await filled(swarm, 0), await swarm.client()
    async with stalled.subscribe("t.*"):
        await publisher.publish("t.x", {"n": 0}, wait="received")
        swarm.pause(stalled)
        with trio.fail_after(2):
            await publisher.publish("t.x", {"n": 1}, wait="stored")
            await send(publisher, [2])
            await publisher.flush(wait="stored")
        with trio.fail_after(9):  # in which the publisher's log fills
            bulk = [("t.y", None, bytes(200_000))] * 90
            await publisher.publish_many(bulk, wait="stored")
            await swarm.leave(publisher)
        swarm.resume(stalled)
    assert (await swarm.peers[0].mailbox("m").status()).backlog == 93


@on_swarm(1)
async def test_an_event_that_nothing_takes_is_not_called_stored(swarm):
    async def mistype():
        for _ in range(20):
            with pytest.raises(NotStored, match=r"takes the event on u\.x"):
                await peer.publish("u.x", wait="stored")

    peer = await filled(swarm, 0)
    async with open_nursery() as nursery:
        nursery.start_soon(mistype)
        await peer.publish_many((("t.x", None, b"") for _ in range(500)), wait="stored")
    await peer.flush()
    with pytest.raises(NotStored, match="some of the events"):
        await peer.publish_many([("t.x", None, b""), ("u.x", None, b"")], wait="stored")
    await peer.publish("u.x")
    await peer.flush()
    for _ in range(2):  # asking again changes nothing
        with pytest.raises(NotStored):
            await peer.flush(wait="stored")
    await peer.publish("t.x")
    await peer.flush(wait="stored")


@on_swarm(1, live_only=True)
async def test_a_live_only_network_stores_nothing_and_says_so(swarm):
    (host,) = swarm.peers
    with pytest.raises(NotStored, match="--live-only"):
        await host.publish("t.x", wait="stored")
    with pytest.raises(BadInput, match="--live-only"):
        await host.create_stream("s", "t.x")


@on_swarm(1)
async def test_a_repeated_id_is_stored_once_even_after_its_letter_was_acknowledged(swarm):
    peer = await filled(swarm, 0)
    events = [("t.x", {"n": n}, b"") for n in range(4)]
    await peer.publish_many(events, ids=["a", "b", "a", None], wait="stored")
    assert await read_all(peer) == [0, 1, 3]
    await swarm.peers[0].publish("t.x", {"n": 4}, id="b", wait="stored")
    assert await read_all(peer) == []
    for wrong in ({"id": 17}, {"id": ""}, {"id": "\udcff"}, {"delay": -1}, {"delay": "1"}):
        with pytest.raises(BadInput, match=next(iter(wrong))):
            await peer.publish("t.x", **wrong)
    with pytest.raises(BadInput, match="fewer ids"):
        await peer.publish_many(iter(events), ids=["c"])


@on_swarm(3)
async def test_delays_outlast_restarts_and_are_counted_apart(swarm):
    peer = await filled(swarm, 1)
    began = trio.current_time()
    await peer.publish("t.x", {"n": 1}, delay=100, wait="stored")
    async with peer.mailbox("m") as box:
        await (await box.receive()).retry(after=80)
        for host in list(swarm.peers):
            await swarm.leave(host)
            await swarm.restart(host)
            await trio.sleep(10)
        status = await box.status()
        assert (status.backlog, status.delayed, status.in_flight) == (2, 2, 0)
        for n, due in enumerate([80, 100]):
            letter = await box.receive()
            assert due <= trio.current_time() - began < due + 10
            assert (letter.attributes["n"], letter.deliveries) == (n, 2 - n)


@on_swarm(1)
async def test_delayed_letters_do_not_count_against_those_that_readers_may_hold(swarm, monkeypatch):
    monkeypatch.setattr(loans, "MAX_LENT", loans.MAX_FETCH + 76)
    peer = await filled(swarm, 1500)
    async with peer.mailbox("m") as box:
        while numbers(letters := await box.receive_many())[-1] < 1499:
            for letter in letters:
                await letter.retry(after=3600)
        assert (await box.status()).delayed == 1500 - len(letters)


@on_swarm(1)
async def test_a_live_readers_letter_is_extended_by_itself_up_to_a_limit(swarm, monkeypatch):
    monkeypatch.setattr(loans, "MAX_HOLD", MAX_HOLD / 30)
    peer = await filled(swarm, 1)
    async with peer.mailbox("m") as first, swarm.peers[0].mailbox("m") as second:
        await first.receive()
        assert not await maybe(second, MAX_HOLD / 30 - 1)
        assert "ack_timeout" in (await maybe(second, 5)).reason


@on_swarm(4)
async def test_a_new_leader_changes_nothing_for_readers(swarm):
    peer = await filled(swarm, 1)
    async with peer.mailbox("m") as first:
        letter = await first.receive()
        await swarm.kill(holders(swarm)[0])
        async with (await swarm.client()).mailbox("m") as second:
            assert not await maybe(second, 60)
            await letter.ack()


@on_swarm(3)
async def test_a_readers_loop_outlasts_an_outage_of_all_hosts(swarm):
    async def outage():
        await swarm.kill(*(hosts := swarm.peers))
        await trio.sleep(60)
        async with open_nursery() as restarts:
            for host in hosts:
                restarts.start_soon(swarm.restart, host)
        await swarm.peers[0].publish("t.x", {"n": 1}, wait="stored")

    async with (await filled(swarm, 1)).mailbox("m") as box, open_nursery() as nursery:
        letter = await box.receive()
        nursery.start_soon(outage)
        await trio.sleep(1)
        await letter.ack()
        assert (await box.receive()).attributes == {"n": 1}


@on_swarm(1)
async def test_dead_letters_keep_their_reason_and_can_be_peeked_at_requeued_and_purged(swarm):
    peer = await filled(swarm, 4, max_deliveries=1)
    dead = peer.mailbox("m", dead=True)
    async with peer.mailbox("m") as box:
        for letter in await box.receive_many(3):
            await letter.retry(after=60, reason=f"printer {letter.attributes['n']} is off")
        await box.flush()
        assert [(each.reason, each.deliveries) for each in await dead.peek(2)] == [
            ("printer 0 is off", 1),
            ("printer 1 is off", 1),
        ]
        assert numbers(await box.peek()) == [3]
        async with dead:
            assert (await dead.receive()).reason == "printer 0 is off"
        assert await dead.requeue() == 3
        first, second = await box.receive_many(2)
        assert (first.attributes, first.deliveries) == ({"n": 0}, 1)
        await first.retry()
        await box.flush()
        assert (await dead.purge(), await box.purge()) == (1, 2)
        await second.ack()
        assert await work(box) == []
    assert (await box.status()).bytes == 0


@on_swarm(3)
async def test_a_large_event_that_is_still_moving_is_waited_for(swarm, world):
    peer, data = await filled(swarm, 0), bytes(range(256)) * 8192
    world.conditions.bandwidth, began = len(data) / 21, trio.current_time()
    await peer.publish("t.x", data=data, wait="stored")
    assert trio.current_time() - began > 20
    world.conditions.bandwidth = math.inf
    async with peer.mailbox("m") as box:
        letter = await box.receive()
        assert letter.data == data
        await letter.ack()
    assert not [key for key in await rows_on(holders(swarm)[0]) if key.startswith(b"p")]


@on_swarm(1)
async def test_a_wrong_wall_clock_expires_nothing(swarm):
    peer = await filled(swarm, 1, max_age=3600)
    swarm.site(swarm.peers[0]).clock_skew = 30 * 86_400
    await swarm.kill(host := swarm.peers[0])
    await swarm.restart(host)
    assert await read_all(peer) == [0]


@on_swarm(1)
async def test_a_creator_who_renews_keeps_its_mailbox(swarm):
    host, rights = swarm.peers[0], ["mailbox:m", "sub:t.>"]
    creator = await swarm.client(ticket := host.invite(allow=rights))
    await creator.create_mailbox("m", "t.>")
    creator.renew(host.invite(allow=rights, name="renewed"))
    await swarm.leave(creator)
    await host.revoke(ticket)
    status = await host.mailbox("m").status()
    assert (status.creator, status.suspended) == ("renewed", None)


@on_swarm(1)
async def test_any_number_of_long_reasons_are_stored(swarm):
    async with (await filled(swarm, 300)).mailbox("m") as box:
        for letter in await box.receive_many():
            await letter.retry(after=60, reason="я" * 5000)
        await box.flush()
        assert [len(each.reason) for each in await box.peek(1000)] == [1024] * 300


@on_swarm(1)
async def test_ids_and_publishers_are_forgotten_in_the_end(swarm, monkeypatch):
    monkeypatch.setattr(repeats, "MEMORY", 10_000)
    peer = await filled(swarm, 0)
    await peer.publish("t.x", {"n": 0}, id="a", delay=1, wait="stored")
    assert await read_all(peer) == [0]
    await trio.sleep(20)
    assert await read_all(peer) == []
    assert [key[:1] for key in await rows_on(swarm.peers[0])] == [b"c", b"q", b"t"]


@on_swarm(1)
async def test_a_letter_whose_reply_was_held_up_is_not_given_once_another_has_done_it(swarm):
    (host,), slow = swarm.peers, await filled(swarm, 1, ack_timeout=2)

    async def do_it_meanwhile():
        await trio.sleep(3)
        assert await read_all(host, quiet=0.5) == [0]
        swarm.heal()

    async with slow.mailbox("m") as box, open_nursery() as nursery:
        swarm.block([host], [slow])
        nursery.start_soon(do_it_meanwhile)
        assert not await maybe(box, 15)
