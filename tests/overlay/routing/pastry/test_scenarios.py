from statistics import fmean

import pytest
import trio

from ringway.inspection import Internals
from ringway_overlay.identity import SPACE, Id
from tests.overlay.routing.support import assert_lookups_correct, in_swarm


def in_order(swarm):
    return sorted(swarm.peers, key=lambda host: host.id)


def claims(host, key):
    geometry = Internals(host).router.geometry
    return geometry.owns(key, ()) and not any(geometry.next_hops(key, None, ()))


def test_no_key_ever_has_two_owners_while_many_join_between_the_same_two_hosts():
    @in_swarm(2, "pastry", leaves=4, conditions={"reordering": 0.3})
    async def scenario(swarm, world):
        async def join():
            await swarm.add()
            ring = in_order(swarm)
            for host, following in zip(ring, [*ring[1:], ring[0]], strict=True):
                assert not claims(host, following.id)
                assert not claims(following, host.id)

        async with trio.open_nursery() as nursery:
            for _ in range(20):
                nursery.start_soon(join)
        await swarm.settle(30)


@pytest.mark.parametrize("routing", ["recursive", "iterative"])
def test_the_ring_closes_over_a_gap_wider_than_a_leaf_set(routing):
    @in_swarm(20, "pastry", b=2, leaves=4, routing=routing)
    async def scenario(swarm, world):
        await swarm.kill(*in_order(swarm)[5:11])
        await assert_lookups_correct(swarm)
        await swarm.settle(40)


def test_a_join_beside_a_host_that_has_just_crashed_succeeds():
    @in_swarm(8, "pastry")
    async def scenario(swarm, world):
        returning, victim = in_order(swarm)[:2]
        await swarm.leave(returning)
        await swarm.kill(victim)
        with trio.fail_after(10):
            returned = await swarm.restart(returning, wipe=True)
        key = Id((returned.id + 1) % SPACE)
        for host in swarm.peers:
            assert (await host.lookup(key)).owner == returned.id


def delays_in_first_rows(seed):
    """For each host: the delay to its entry, to the nearest host that would do, and to any."""
    rows = []

    @in_swarm(24, "pastry", seed=seed, b=1, leaves=4)
    async def scenario(swarm, world):
        for host in swarm.peers:
            delays = {
                other.id: world.delay(swarm.site(host), swarm.site(other))
                for other in swarm.peers
                if (other.id < SPACE // 2) != (host.id < SPACE // 2)
            }
            [entry] = Internals(host).router.snapshot().sections["row 0"]
            rows.append((delays[entry.id], min(delays.values()), fmean(delays.values())))

    return rows


def test_slots_hold_hosts_much_nearer_than_chance_would():
    """How near a slot can be depends on where the machines stand, so that is the yardstick.

    The search for near hosts is a sample, and one small swarm is too few to judge its average.
    """
    rows = [row for seed in range(6) for row in delays_in_first_rows(seed)]
    chosen, nearest, by_chance = map(fmean, zip(*rows, strict=True))
    assert chosen - nearest < 0.4 * (by_chance - nearest)  # about 0.2 is usual
