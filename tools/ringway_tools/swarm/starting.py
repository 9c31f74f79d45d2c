"""Bringing a swarm up: its processes, then its peers, then their data."""

from collections.abc import Callable

from ringway import open_peer
from ringway.network.home import Profile
from ringway_tools.swarm.control import open_control
from ringway_tools.swarm.plan import Plan, is_retired
from ringway_tools.swarm.processes import Child, find_worker
from ringway_tools.swarm.readiness import wait_for_store


async def start_workers(profile: Profile, children: list[Child]) -> None:
    """Each is added to `children` at once, so that the caller can stop it on any error."""
    for index in range(Plan.load(profile).processes):
        if not find_worker(profile, index):
            children.append(Child(profile, index))
    for child in children:
        await child.wait_until_ready()


async def start_swarm(
    profile: Profile, children: list[Child], report: Callable[[str], None]
) -> tuple[int, str | None]:
    """Start whatever is down. Return how many peers run, and a warning if reads may be wrong."""
    await start_workers(profile, children)
    async with open_control(profile) as control:
        live = {peer.number for peer in await control.running()}
        down = (number for number in range(len(control.plan.addresses)) if number not in live)
        await control.start([number for number in down if not is_retired(profile, number)], report)
        async with open_peer(network=profile.name) as client:
            warning = await wait_for_store(control.holdings, client, report)
        return len(await control.running()), warning
