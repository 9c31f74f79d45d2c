"""Looking for a live host in a part of the space that no known neighbour holds.

This is the paper's expanding ring search, steered: those nearest the place are asked first. Unlike
a lookup it may move away from its goal, and so finds its way round a hole.
"""

import heapq
import math
from dataclasses import dataclass

import trio

from ringway_overlay.errors import Error
from ringway_overlay.identity import Id
from ringway_overlay.link import Contact, Unreachable
from ringway_overlay.routing.can.table import Table
from ringway_overlay.routing.can.torus import distance
from ringway_overlay.routing.can.zones import Zone, overlap, zones_of
from ringway_overlay.routing.geometry import Overlay
from ringway_overlay.routing.messages import NEAREST, Query
from ringway_overlay.world import open_nursery

_WAVES, _AT_ONCE = 4, 4
_NAMES = 6  # asked of each host
_PATIENCE = 1.0  # seconds, for a host that could only tell us of others


@dataclass(frozen=True)
class Findings:
    hosts: list[Contact]  # all that were heard of, and have not proved dead
    vacant: bool  # none of them is in the zone


async def search(table: Table, overlay: Overlay, zone: Zone, spot: Zone) -> Findings:
    """Ask around a spot, which is the path of a key, until a host answers from within the zone."""
    near = Id(int(spot, 2))
    known = table.acquaintances | table.neighbours
    asked: set[Id] = {table.me.id}
    heard_of: dict[Id, Contact] = {}

    def is_inside(host: Contact) -> bool:
        return overlap((zone,), zones_of(host))

    def occupants() -> list[Contact]:
        return [host for host in known.values() if is_inside(host)]

    async def ask(host: Contact) -> None:
        asked.add(host.id)
        with trio.move_on_after(math.inf if is_inside(host) else _PATIENCE):
            try:
                referral = await overlay.ask(host, NEAREST, Query(near, _NAMES))
            except Unreachable:
                del known[host.id]
                heard_of.pop(host.id, None)
            except Error:
                return  # it lives, so it is still where we thought
            else:
                known[host.id] = heard_of[host.id] = referral.host
                for other in referral.contacts:
                    if other.id not in asked and not overlay.is_dead(other.id):
                        known[other.id] = heard_of[other.id] = other

    for _ in range(_WAVES):
        fresh = (host for host in known.values() if host.id not in asked)
        wave = heapq.nsmallest(_AT_ONCE, fresh, key=lambda h: (not is_inside(h), distance(near, h)))
        async with open_nursery() as nursery:
            for host in wave:
                nursery.start_soon(ask, host)
        if any(host.id in asked for host in occupants()):
            break
    return Findings(list(heard_of.values()), vacant=not occupants())
