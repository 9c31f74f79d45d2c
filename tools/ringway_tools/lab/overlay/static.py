"""Hop counts with no network: the same routing decisions, on tables that are built converged."""

import inspect
from random import Random
from typing import Any

from ringway import Id
from ringway_overlay.identity import BITS
from ringway_overlay.link import Contact
from ringway_overlay.routing import Converged, Geometry, geometry_named
from ringway_overlay.routing.recursive import MAX_HOPS
from ringway_tools.lab.experiment import Setup, labelled
from ringway_tools.lab.overlay.experiments import Hops
from ringway_tools.lab.overlay.lookups import count_hops
from ringway_tools.rows import Row


def can_run_static(geometry: type[Geometry[Any]]) -> bool:
    return inspect.getattr_static(geometry, "converged") is not vars(Geometry)["converged"]


def run_static(setup: Setup, experiment: Hops) -> Row:
    random, geometry = Random(setup.seed), geometry_named(setup.overlay)
    hosts = [Contact(Id(random.getrandbits(BITS)), ()) for _ in range(setup.peers)]
    overlay = geometry.converged(hosts, geometry.parameters_type.parse(setup.parameters), random)
    hops: list[int] = []
    failed = wrong = 0
    for _ in range(experiment.lookups):
        key = Id(random.getrandbits(BITS))
        path = _route(overlay, key, random.choice(hosts).id)
        if len(path) > MAX_HOPS + 1:
            failed += 1
        elif path[-1] != overlay.owner(key):
            wrong += 1
        else:
            hops.append(len(path) - 1)
    return labelled(setup, experiment, count_hops(hops, failed, wrong))


def _route(overlay: Converged, key: Id, origin: Id) -> list[Id]:
    path = [origin]
    while len(path) <= MAX_HOPS + 1:
        previous = path[-2] if len(path) > 1 else None
        if not (hop := next(overlay.table(path[-1]).next_hops(key, previous, ()), None)):
            break
        path.append(hop.id)
    return path
