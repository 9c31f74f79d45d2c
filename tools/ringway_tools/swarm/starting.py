"""Bringing a swarm up: its processes, then its peers, then their groups and data."""

from collections.abc import Callable

from ringway import open_peer
from ringway.network.home import Profile
from ringway_tools.swarm.control import open_control
from ringway_tools.swarm.plan import Plan
from ringway_tools.swarm.processes import Child, find_worker
from ringway_tools.swarm.readiness import wait_for_groups, wait_for_store


async def start_workers(profile: Profile, children: list[Child]) -> None:
    """Each is added to `children` at once, so that the caller can stop it on any error."""
    for index in range(Plan.load(profile).processes):
        if not find_worker(profile, index):
            children.append(Child(profile, index))
    for child in children:
        await child.wait_until_ready()


async def start_swarm(
    profile: Profile, children: list[Child], report: Callable[[str], None]
) -> tuple[int, list[str]]:
    """Start whatever is down. Return how many peers run, and warnings of what is amiss."""
    await start_workers(profile, children)
    async with open_control(profile) as control:
        await control.start(await control.down(), report)
        async with open_peer(network=profile.name) as client:
            warnings = [
                await wait_for_groups(client, report),
                await wait_for_store(control.holdings, client, report),
            ]
        return len(await control.running()), [each for each in warnings if each]
