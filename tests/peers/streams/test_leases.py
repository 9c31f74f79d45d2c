"""An event that is published after a creation returned is stored, or its flush raises."""

import operator

import pytest
import trio

from ringway import Denied, NotStored, Unavailable
from ringway.metadata.leases import LEASE_TIME
from ringway.pubsub.log import CAPACITY
from ringway.streams.group import EventGroupClient
from ringway.streams.hosting.registry import Registry
from ringway.streams.publishing import listing
from ringway_overlay.tasks import open_nursery
from ringway_overlay.world.simulated import SimulatedWorld
from tests.peers.pubsub.scenarios import every_overlay, expect, on_swarm, send
from tests.peers.streams.scenarios import filled, holders, read_all


async def warm(*publishers):
    """So that each has a lease."""
    for publisher in publishers:
        await publisher.publish("t.x", {"n": -1}, wait="received")


async def seconds_to_create(peer, name="m"):
    began = trio.current_time()
    await peer.create_mailbox(name, "t.x")
    return trio.current_time() - began


@on_swarm(3)
async def test_creating_waits_for_no_publisher_that_answers_or_has_left(swarm):
    staying, leaving = await swarm.client(), await swarm.client()
    await warm(staying, leaving, *swarm.peers)
    await swarm.leave(leaving)
    assert await seconds_to_create(swarm.peers[1]) < LEASE_TIME / 2
    await staying.publish("t.x", {"n": 0}, wait="stored")
    assert await read_all(staying) == [0]


@pytest.mark.parametrize("who", ["host", "client"])
@on_swarm(5, aged=True)
async def test_a_publisher_that_was_paused_stores_what_it_publishes_as_it_wakes(swarm, who):
    creator, *_, sleeper = holders(swarm, "root")
    sleeper = await swarm.client() if who == "client" else sleeper
    await warm(sleeper)
    swarm.pause(sleeper)
    await creator.create_mailbox("m", "t.x")
    swarm.resume(sleeper)
    await sleeper.publish("t.x", {"n": 0}, wait="received")
    assert await read_all(creator) == [0]


@every_overlay
@on_swarm(5, aged=True)
async def test_a_minority_with_the_old_leader_misses_no_new_mailbox(swarm, overlay):
    async def flow():
        while len(published) < 150:
            await send(leader, [len(published)])
            published.append(None)
            await trio.sleep(0.1)

    (leader, bystander, creator, *_), published = holders(swarm, "root"), []
    await warm(leader)
    swarm.partition([leader, bystander])
    async with open_nursery() as nursery:
        nursery.start_soon(flow)
        await creator.create_mailbox("m", "t.x")
        first_owed = len(published)
    with pytest.raises(Unavailable, match="which streams and mailboxes there are"):
        await leader.flush()
    swarm.heal()
    await swarm.settle()
    await leader.flush()
    assert first_owed < 150
    assert (await read_all(creator))[first_owed - 150 :] == list(range(first_owed, 150))


@on_swarm(3)
async def test_a_host_that_restarts_does_not_answer_for_the_leases_that_it_gave(swarm):
    creator, host, _ = holders(swarm, "root")
    publisher = await swarm.client()
    swarm.block([publisher], [each for each in swarm.peers if each is not host])
    with trio.move_on_after(15):
        await warm(publisher)
    await swarm.kill(host)
    await swarm.restart(host)
    swarm.heal()
    await creator.create_mailbox("m", "t.x")
    await publisher.publish("t.x", {"n": 0}, wait="stored")


@on_swarm(5, aged=True)
async def test_a_program_that_waits_for_live_delivery_needs_no_majority(swarm):
    publisher, subscriber, *others = swarm.peers
    await others[0].create_mailbox("m", "t.x")
    swarm.partition([publisher, subscriber])
    await trio.sleep(40)
    async with subscriber.subscribe("t.x") as live:
        with trio.fail_after(5):
            await publisher.publish("t.x", {"n": 0}, wait="live")
        await expect(live, [0])
    with trio.fail_after(3):
        for _ in range(3 * CAPACITY // (1 << 20)):
            await publisher.publish("t.x", data=bytes(1 << 20), wait="live")
    with pytest.raises(Unavailable):
        await publisher.flush()
    with trio.fail_after(5):
        async with publisher.advertise("t.y"):
            pass


@on_swarm(3)
async def test_events_that_must_be_stored_hold_up_no_live_one_and_are_not_dropped_for_it(swarm):
    publisher, count = await filled(swarm, 1, max_events=1), CAPACITY // (1 << 20)
    for _ in range(count):
        await publisher.publish("t.x", data=bytes(1 << 20))
    with trio.fail_after(3):
        for _ in range(3):
            await publisher.publish("t.x", wait="live")
    await publisher.create_mailbox("m", "t.>", max_events=100)
    for _ in range(2):
        with pytest.raises(Unavailable, match="not every event was stored"):
            await publisher.flush()
    assert (await publisher.mailbox("m").status()).backlog == 1 + count + 1


@pytest.mark.parametrize(("subject", "most"), [("u.x", [6, 0, 2]), ("t.x", [10, 2, 6])])
@on_swarm(5)
async def test_a_flush_takes_few_round_trips_at_first_and_after_idling(
    swarm, monkeypatch, subject, most
):
    await filled(swarm, 1)
    monkeypatch.setattr(listing, "LINGER", 10)  # so that idling need not take ten minutes
    monkeypatch.setattr(EventGroupClient, "linger", 10)
    monkeypatch.setattr(SimulatedWorld, "delay", lambda _, a, b: 0 if a is b else 0.05)
    await trio.sleep(30)
    publisher, round_trips = await swarm.client(), []
    for pause in (1, 0, 80):
        await trio.sleep(pause)
        began = trio.current_time()
        await publisher.publish(subject)
        await publisher.flush()
        round_trips.append(round((trio.current_time() - began) / 0.1))
    assert all(map(operator.le, round_trips, most)), round_trips


@on_swarm(3)
async def test_an_event_that_was_waited_for_as_live_is_stored_all_the_same(swarm):
    publisher = await filled(swarm, 0)
    await publisher.publish("t.x", {"n": 0}, wait="live")
    await swarm.leave(publisher)
    assert await read_all(swarm.peers[0]) == [0]


@on_swarm(3)
async def test_a_sound_majority_is_enough(swarm):
    await filled(swarm, 0)
    leader, cut_off, _ = holders(swarm, "root")
    swarm.block([leader], [cut_off])
    swarm.block([cut_off], [leader])
    await trio.sleep(20)
    for n in range(4):
        await (await swarm.client()).publish("t.x", {"n": n}, wait="stored")


@on_swarm(3)
async def test_a_mailbox_that_was_removed_takes_nothing(swarm):
    publisher = await filled(swarm, 1)
    await swarm.peers[0].remove_mailbox("m")
    with pytest.raises(NotStored):
        await publisher.publish("t.x", wait="stored")


@on_swarm(5)
async def test_a_minority_cannot_create_a_mailbox_again_and_destroys_nothing(swarm):
    await filled(swarm, 3)
    swarm.partition(minority := swarm.peers[3:])
    for host in swarm.peers:
        swarm.site(host).clock_skew = 7 * 86_400
    with pytest.raises(Unavailable):
        await minority[0].create_mailbox("m", "t.>")
    swarm.heal()
    await swarm.settle()
    assert await read_all(minority[0]) == [0, 1, 2]


@on_swarm(3, aged=True)
async def test_a_list_from_just_before_the_creations_commit_is_recalled(swarm, monkeypatch):
    async def write_late(registry, definitions):
        monkeypatch.undo()
        await swarm.peers[1].publish("z", retain=True)  # which moves the root group's revision on
        await warm(publisher)
        return await registry.write(definitions)

    publisher = await swarm.client()
    monkeypatch.setattr(Registry, "write", write_late)
    await swarm.peers[0].create_mailbox("m", "t.x")
    await publisher.publish("t.x", wait="stored")


@on_swarm(1)
async def test_a_wait_that_is_under_way_hears_that_a_renewal_has_dropped_its_event(swarm):
    async def renew():
        await trio.sleep(2)
        publisher.renew(swarm.peers[0].invite(allow=["pub:t.* where n = 0"]))

    publisher = await filled(swarm, 1, max_events=1)
    async with open_nursery() as nursery:
        nursery.start_soon(renew)
        with pytest.raises(Denied, match="allows too little"):
            await publisher.publish("t.x", {"n": 1}, wait="stored")
    with pytest.raises(Denied, match="allows too little"):
        await publisher.flush()
