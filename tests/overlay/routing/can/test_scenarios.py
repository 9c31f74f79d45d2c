import pytest
import trio

from ringway.inspection import Internals
from ringway_overlay.routing.can.zones import sibling, zones_of
from tests.overlay.routing.support import assert_lookups_correct, in_swarm, key_of


def zone_of(host):
    (zone,) = zones_of(Internals(host).router.geometry.me)
    return zone


def hosts_in(swarm, zone):
    return [host for host in swarm.peers if zone_of(host).startswith(zone)]


def neighbours_of(swarm, host):
    ids = [each.id for each in Internals(host).router.geometry.neighbours()]
    return [each for each in swarm.peers if each.id in ids]


def sent(swarm):
    return sum(host.statistics().datagrams_sent for host in swarm.peers)


def test_a_leaving_host_has_merged_its_zone_with_its_siblings_before_it_is_gone():
    @in_swarm(8, "can")
    async def scenario(swarm, world):
        leaver = max(swarm.peers, key=lambda host: len(zone_of(host)))
        zone = zone_of(leaver)
        (heir,) = hosts_in(swarm, sibling(zone))
        await swarm.leave(leaver)
        assert zone_of(heir) == zone[:-1]


@pytest.mark.parametrize("dimensions", [1, 2, 5])
def test_a_whole_quarter_that_crashes_is_taken_over_and_reassigned(dimensions):
    @in_swarm(16, "can", dimensions=dimensions)
    async def scenario(swarm, world):
        victims = hosts_in(swarm, "01")
        key = key_of(victims[0])
        await swarm.kill(*victims)
        await swarm.settle(30)
        assert (await swarm.peers[0].lookup(key)).owner == hosts_in(swarm, "01")[0].id
        await assert_lookups_correct(swarm, 10)


def test_a_lookup_that_meets_a_dead_host_does_not_wait_for_the_heir_to_notice():
    @in_swarm(12, "can")
    async def scenario(swarm, world):
        for _ in range(3):
            await trio.sleep(50)  # until the heirs watch at their slowest
            victim = swarm.peers[-1]
            origin, key = neighbours_of(swarm, victim)[0], key_of(victim)
            await swarm.kill(victim)
            with trio.fail_after(4.5):
                await origin.lookup(key)


def test_a_host_whose_neighbours_all_crash_finds_the_others_again():
    @in_swarm(16, "can")
    async def scenario(swarm, world):
        await swarm.kill(*neighbours_of(swarm, swarm.peers[-1]))
        await swarm.settle(60)


def test_a_host_that_stood_alone_and_took_everything_shrinks_back():
    @in_swarm(12, "can")
    async def scenario(swarm, world):
        loner = swarm.peers[5]
        swarm.partition([loner])
        await swarm.settle(30)
        assert zone_of(loner) == ""
        swarm.heal()
        await swarm.settle(30)


def test_a_broadcast_goes_on_through_the_heir_of_a_dead_host():
    @in_swarm(16, "can")
    async def scenario(swarm, world):
        origin = swarm.peers[0]
        await swarm.kill(neighbours_of(swarm, origin)[0])
        assert await Internals(origin).router.broadcaster.send("news", b"") == 15


def test_an_idle_overlay_keeps_its_zones_and_sends_little():
    @in_swarm(12, "can")
    async def scenario(swarm, world):
        await trio.sleep(50)
        contacts, before = swarm.contacts(), sent(swarm)
        await trio.sleep(60)
        assert swarm.contacts() == contacts
        assert (sent(swarm) - before) / (12 * 60) < 0.7
