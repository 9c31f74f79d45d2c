import trio

from ringway.testing import open_swarm, simulate


def in_swarm(size, overlay, *, seed=1, conditions=None, **settings):
    """Run the decorated scenario at once, on a simulated swarm."""

    def run(scenario):
        async def main(world):
            async with open_swarm(size, overlay, world=world, **settings) as swarm:
                await scenario(swarm, world)

        simulate(main, seed=seed, **(conditions or {}))

    return run


async def assert_lookups_correct(swarm, count=30, origins=None):
    origins = origins or swarm.peers

    async def look_up(number):
        route = await origins[number % len(origins)].lookup(f"key {number}")
        assert route.owner == route.path[-1] == swarm.owner(route.key)

    async with trio.open_nursery() as nursery:
        for number in range(count):
            nursery.start_soon(look_up, number)
