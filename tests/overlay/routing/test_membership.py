import pytest
import trio

from ringway.inspection import Internals
from ringway_overlay.routing import address_book
from tests.overlay.routing.support import assert_lookups_correct, in_swarm, key_of


def test_a_joined_host_owns_its_keys_at_once(overlay):
    @in_swarm(12, overlay)
    async def scenario(swarm, world):
        newcomer = await swarm.add()
        for host in swarm.peers:
            assert (await host.lookup(key_of(newcomer))).owner == newcomer.id


def test_a_host_that_leaves_is_forgotten_without_waiting_for_a_timeout(overlay):
    @in_swarm(10, overlay)
    async def scenario(swarm, world):
        leaver = swarm.peers[3]
        neighbours = {host.id for host in Internals(leaver).router.geometry.neighbours()}
        await swarm.leave(leaver)
        for host in swarm.peers:
            if host.id in neighbours:
                assert leaver.id not in {c.id for c in Internals(host).router.geometry.neighbours()}
        await swarm.settle(5)
        await assert_lookups_correct(swarm)


@pytest.mark.parametrize("survivors", [1, 2, 12])
def test_tables_are_repaired_after_a_crash_of_many(overlay, survivors):
    @in_swarm(24, overlay)
    async def scenario(swarm, world):
        # Survivors of which none knows another could never meet again.
        first = swarm.peers[0]
        known = {each.id for each in Internals(first).router.geometry.contacts()}
        hosts = sorted(swarm.peers, key=lambda host: host is not first and host.id not in known)
        await swarm.kill(*hosts[survivors:])
        assert swarm.violations()
        await swarm.settle(60)
        await assert_lookups_correct(swarm)


@pytest.mark.parametrize("wipe", [False, True])
@pytest.mark.parametrize("downtime", [0, 15])
def test_a_restarted_host_takes_its_place_again(overlay, wipe, downtime):
    @in_swarm(10, overlay)
    async def scenario(swarm, world):
        before = swarm.peers[4]
        await swarm.kill(before)
        await trio.sleep(downtime)
        after = await swarm.restart(before, wipe=wipe)
        assert (after.id, after.addresses) == (before.id, before.addresses)
        await swarm.settle(60)
        await assert_lookups_correct(swarm)


def test_one_bad_path_evicts_nobody(overlay):
    @in_swarm(8, overlay)
    async def scenario(swarm, world):
        ends = {swarm.site(host).ip for host in swarm.peers[:2]}
        world.taps.append(lambda _, source, to: {source[0], to[0]} == ends)
        for _ in range(60):
            await trio.sleep(1)
            assert swarm.violations() == []


def test_a_history_of_crashes_does_not_keep_a_partition_from_healing():
    @in_swarm(4, "kademlia")
    async def scenario(swarm, world):
        for host in swarm.peers:
            Internals(host).router.merger.remember(f"10.9.9.{n}:7400" for n in range(70))
        swarm.partition(swarm.peers[:2])
        await trio.sleep(600)
        swarm.heal()
        await swarm.settle(120)


def test_the_hosts_of_a_young_network_soon_have_each_other_on_disk():
    @in_swarm(6, "kademlia")
    async def scenario(swarm, world):
        await trio.sleep(5)
        saved = [await address_book.load(swarm.site(host).disk) for host in swarm.peers]
        assert [len(each.addresses) for each in saved] == [5] * 6
