"""Peers that change their address, sleep and wake, or cannot be reached."""

import pytest
import trio

from ringway import Unavailable
from ringway.inspection import Internals
from ringway.testing import open_swarm, simulate
from ringway_overlay.link.datagrams import DatagramKind
from ringway_overlay.world import parse_address
from tests.peers.pubsub.scenarios import LAPSE, drain, every_overlay, expect, on_swarm, send
from tests.seeds import shifted

from .test_nats import CONE, SYMMETRIC, behind, goes_direct


@pytest.mark.parametrize("change", ["rebinding", "another network", "no NAT"])
@on_swarm(3, aged=True)
async def test_a_subscriber_keeps_its_links_when_its_address_changes(swarm, world, change):
    reader, publisher = await behind(swarm, world, CONE, CONE)
    async with reader.subscribe("t.x") as events:
        assert await goes_direct(swarm, publisher, events)
        was_at, links = reader.outside_address, list(Internals(reader).endpoint._links)
        if change == "rebinding":
            swarm.site(reader).nat.forget()
        else:
            swarm.move(reader, world.add_nat() if change == "another network" else None)
        assert await goes_direct(swarm, publisher, events)
        now = list(Internals(reader).endpoint._links)
        assert set(links) <= set(now)
        # A client may also look for hosts by address at any time, which makes links of its own.
        assert all(new.remote.is_host for new in now if new not in links)
        assert reader.outside_address != was_at

        # Its lease has followed, so a newcomer is told the new address.
        tried, newcomer = [], await swarm.client()
        world.taps.append(lambda data, _, to: data[0] == DatagramKind.HELLO and tried.append(to))
        await send(newcomer, [7])
        await expect(events, [7])
        assert parse_address(reader.outside_address) in tried
        assert parse_address(was_at) not in tried


@on_swarm(3, aged=True, loss=0.05)
async def test_a_stream_of_events_is_whole_though_both_ends_keep_moving(swarm, world):
    pair = reader, publisher = await behind(swarm, world, CONE, CONE)
    async with reader.subscribe("t.x") as events:
        for turn in range(8):
            await send(publisher, range(20 * turn, 20 * turn + 20), size=500)
            swarm.move(pair[turn % 2], world.add_nat(symmetric=world.random.random() < 0.5))
            await trio.sleep(world.random.uniform(0, 5))
        await publisher.flush()
        await expect(events, range(160))


@pytest.mark.parametrize("sleeper", ["reader", "publisher"])
@on_swarm(3, aged=True)
async def test_a_client_goes_on_after_minutes_of_sleep(swarm, world, sleeper):
    reader, publisher = await behind(swarm, world, CONE, SYMMETRIC)
    asleep = reader if sleeper == "reader" else publisher
    async with reader.subscribe("t.x") as events:
        await send(publisher, [0])
        await expect(events, [0])
        await publisher.flush()
        swarm.pause(asleep)
        sent = asleep.statistics().datagrams_sent
        await trio.sleep(120)
        assert asleep.statistics().datagrams_sent == sent
        swarm.resume(asleep)
        await trio.sleep(1)
        await send(publisher, [1])
        assert await drain(events, quiet=8) == ([LAPSE, 1] if asleep is reader else [1])


@every_overlay
@on_swarm(4, aged=True)
async def test_a_host_takes_its_place_again_after_minutes_of_sleep(swarm, overlay):
    sleeper, other, *_ = swarm.peers
    async with sleeper.subscribe("t.x") as events:
        await other.bucket("b").put("k", b"old")
        swarm.pause(sleeper)
        await trio.sleep(60)
        await other.bucket("b").put("k", b"new")
        await trio.sleep(60)
        swarm.resume(sleeper)
        await swarm.settle()
        assert (await sleeper.bucket("b").get("k")).value == b"new"
        await trio.sleep(6)
        await send(other, [1])
        assert await drain(events, quiet=8) == [LAPSE, 1]


@on_swarm(3, aged=True)
async def test_after_a_suspend_a_flush_waits_to_learn_who_has_subscribed_meanwhile(swarm):
    publisher = await swarm.client()
    await publisher.publish("t.x", wait="received")
    swarm.partition([publisher])
    swarm.site(publisher).clock_skew += 600  # all that it can see of a suspend
    await publisher.publish("t.x")
    with trio.move_on_after(2):
        await publisher.flush()
        pytest.fail("it relied on what it knew before it slept")
    swarm.heal()
    await publisher.flush()


async def test_a_peer_on_real_sockets_can_be_paused_too():
    async with open_swarm(1) as swarm:
        (host,), client = swarm.peers, await swarm.client()
        swarm.pause(host)
        with trio.move_on_after(0.2):
            pytest.fail(f"a paused host answered with {await client.lookup('k')}")
        swarm.resume(host)
        assert (await client.lookup("k")).owner == host.id


@on_swarm(2)
async def test_a_one_way_partition_loses_only_what_goes_that_way(swarm):
    a, b = swarm.peers
    await trio.sleep(1)
    swarm.block([a], [b])
    before = [peer.statistics().datagrams_received for peer in (a, b)]
    await trio.sleep(60)
    assert a.statistics().datagrams_received > before[0]
    assert b.statistics().datagrams_received == before[1]
    swarm.heal()
    await swarm.settle()


@every_overlay
@on_swarm(3)
async def test_a_host_behind_a_nat_is_told_so_and_enters_no_table(swarm, world, overlay):
    nat, before = world.add_nat(), swarm.contacts()
    with pytest.raises(Unavailable, match=f"cannot reach this one at .* they see it at {nat.ip}"):
        await swarm.add(nat=nat)
    assert swarm.contacts() == before
    assert {c.id for h in swarm.peers for c in Internals(h).router.geometry.contacts()} <= {
        host.id for host in before
    }


@on_swarm(3)
async def test_a_host_that_comes_back_behind_a_firewall_does_not_stand_alone(swarm, world):
    host = swarm.peers[1]
    await swarm.leave(host)
    firewall(world, swarm.site(host).ip)
    with pytest.raises(Unavailable, match="have any firewall or NAT pass UDP"):
        await swarm.restart(host)


@pytest.mark.parametrize("mishap", ["moved", "walled in"])
def test_a_running_host_that_can_no_longer_be_reached_says_goodbye_and_raises(mishap):
    tables = []

    async def main(world):
        async with open_swarm(3, world=world) as swarm:
            *others, host = swarm.peers
            if mishap == "moved":
                swarm.move(host, world.add_nat())
            else:
                firewall(world, swarm.site(host).ip)
            try:
                await trio.sleep(60 if mishap == "moved" else 330)
            finally:
                tables.extend(Internals(other).router.geometry.neighbours() for other in others)

    with pytest.raises(Unavailable, match="other hosts cannot reach this one"):
        simulate(main, seed=shifted(1))
    assert [len(table) for table in tables] == [1, 1]


def firewall(world, ip):
    """It lets in only what comes from the ports that are open now, as if they were replies."""
    familiar = set(world._receivers)
    world.taps.append(lambda _, source, to: to[0] == ip and source not in familiar)


@pytest.mark.parametrize("own_host_goes", range(3))
@on_swarm(3)
async def test_a_client_keeps_up_while_all_hosts_are_replaced_in_quick_succession(
    swarm, own_host_goes
):
    client = await swarm.client()
    own, *order = sorted(swarm.peers, key=lambda host: not Internals(client).rpc.is_linked(host.id))
    order.insert(own_host_goes, own)
    for old in order:
        await swarm.add()
        await trio.sleep(2)
        await swarm.leave(old)
        await trio.sleep(3)
        await client.lookup("a key")
