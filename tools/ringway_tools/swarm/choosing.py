"""Which swarm a command means: an existing one, or a new one for `up`."""

import os
from collections.abc import Mapping

from ringway.network.home import Home, Profile
from ringway_overlay.errors import BadInput, Unavailable
from ringway_overlay.routing import DEFAULT_OVERLAY, geometry_named
from ringway_tools.errors import NotFound
from ringway_tools.swarm.plan import Plan

DEFAULT_SIZE = 16

_PEERS_PER_PROCESS = 4  # at least, since a process costs more than a few peers do


def existing_swarm(home: Home, name: str | None) -> Profile:
    """The named swarm, else the current one, else the only one that is running, or that exists."""
    swarms = [each for each in home.profiles() if each.is_swarm]
    if name := name or os.environ.get("RINGWAY_NETWORK"):
        if named := [each for each in swarms if each.name == name]:
            return named[0]
        raise NotFound(f"there is no swarm named {name!r}")
    if (current := home.current()) in swarms:
        assert current
        return current
    likely = [each for each in swarms if each.is_running()] or swarms
    if not likely:
        raise Unavailable("no swarm is running: start one with `ringway swarm up`")
    if len(likely) > 1:
        raise BadInput(f"choose a swarm with --name: {', '.join(each.name for each in likely)}")
    return likely[0]


def swarm_to_start(
    home: Home,
    *,
    name: str | None,
    overlay: str | None,
    size: int | None,
    processes: int | None,
    settings: Mapping[str, str],
    live_only: bool = False,
) -> Profile:
    """Make the swarm, or find the one to resume, which must agree with all that was given."""
    current = home.current()
    if not (name or overlay or size or settings or live_only) and current and current.is_swarm:
        name = current.name
    if overlay:
        geometry_named(overlay)
    profile = home.profile(name or overlay or DEFAULT_OVERLAY)
    if not profile.exists:
        size = size or DEFAULT_SIZE
        processes = processes or min(os.cpu_count() or 1, max(1, size // _PEERS_PER_PROCESS))
        home.create(profile.name, overlay or DEFAULT_OVERLAY, settings, live_only=live_only)
        Plan(first_size=size, processes=min(processes, size), addresses=[None] * size).save(profile)
        return profile
    if not profile.is_swarm:
        raise BadInput(f"{profile.name} is a real network: give the swarm another --name")
    plan, network = Plan.load(profile), profile.ticket().network
    parse = geometry_named(network.overlay).parameters_type.parse
    if overlay not in (None, network.overlay):
        has = f"the overlay {network.overlay}"
    elif live_only and not network.live_only:
        has = "no --live-only"
    elif size not in (None, plan.first_size, len(plan.addresses)):
        has = f"{len(plan.addresses)} peers"
    elif processes and min(processes, plan.first_size) != plan.processes:
        has = f"--processes {plan.processes}"
    elif parse({**network.parameters, **settings}) != parse(network.parameters):
        has = " ".join(f"{key}={value}" for key, value in network.parameters.items())
    else:
        return profile
    raise BadInput(
        f"the swarm {profile.name} exists, with {has}: resume it as it is, give another --name, "
        f"or delete it with `ringway swarm rm --name {profile.name}`"
    )
