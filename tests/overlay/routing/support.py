import trio

from ringway.inspection import Internals
from ringway.testing import open_swarm, simulate
from tests.seeds import shifted

# So that a small swarm does not fit in one table.
SMALL_TABLES = {"chord": {"successors": 3}, "kademlia": {"k": 4}, "pastry": {"b": 2, "leaves": 4}}


def in_swarm(size, overlay, *, seed=1, conditions=None, **settings):
    """Run the decorated scenario at once, on a simulated swarm that has only its overlay."""

    def run(scenario):
        async def main(world):
            async with open_swarm(size, overlay, world=world, live_only=True, **settings) as swarm:
                await scenario(swarm, world)

        simulate(main, seed=shifted(seed), **(conditions or {}))

    return run


def key_of(host):
    geometry = Internals(host).router.geometry
    return geometry.position(geometry.me)


async def assert_lookups_correct(swarm, count=30, origins=None):
    origins = origins or swarm.peers

    async def look_up(number):
        before = swarm.contacts()
        route = await origins[number % len(origins)].lookup(f"key {number}")
        assert route.owner == route.path[-1]
        assert route.owner in (swarm.owner(route.key), swarm.owner(route.key, before))

    async with trio.open_nursery() as nursery:
        for number in range(count):
            nursery.start_soon(look_up, number)
