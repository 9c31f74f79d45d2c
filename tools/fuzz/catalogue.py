"""Every message that a peer reads, found by starting peers, so that a new method is fuzzed too."""

import functools
from dataclasses import dataclass, field
from typing import Any

from ringway.calls import protocol as calls
from ringway.peer import calls_of, router_of
from ringway.pubsub import protocol as pubsub
from ringway.store import protocol as store
from ringway.store.hosting.bulletin import _News
from ringway.testing import open_swarm, simulate
from ringway_overlay.link import Method, StreamMethod
from ringway_overlay.routing.geometry import Geometry
from ringway_overlay.world.simulated import SimulatedWorld

OVERLAYS = ("kademlia", "chord", "pastry", "can")

# What follows a stream's request: from the side that opened it, and from the other.
ON_STREAMS: dict[str, tuple[list[Any], list[Any]]] = {
    "feed": ([pubsub.Batch], [pubsub.Accept, pubsub.Receipt]),
    "branch": ([pubsub.BranchBatch], [pubsub.Report]),
    "call": ([calls.Start, Any], [calls.Admission, calls.Progress, Any]),
    "store.attend": ([store.NewWrites | store.NewShards], [list[store.Subject]]),
}
PACKED: list[Any] = [pubsub.Batch, pubsub.BranchBatch]  # the rest is CBOR
# What travels as bytes inside another message.
NESTED: list[Any] = [pubsub.Interest, _News]

AnyMethod = Method[Any, Any] | StreamMethod[Any]


@dataclass
class Catalogue:
    methods: dict[str, AnyMethod] = field(default_factory=dict)
    geometries: list[Geometry[Any]] = field(default_factory=list)  # each with a table, at rest


@functools.cache
def catalogue() -> Catalogue:
    found = Catalogue()

    async def visit(world: SimulatedWorld) -> None:
        for overlay in OVERLAYS:
            async with open_swarm(3, overlay, world=world) as swarm:
                for peer in (swarm.peers[0], await swarm.client()):
                    found.methods |= {method.name: method for method in calls_of(peer).methods}
                found.geometries.append(router_of(swarm.peers[0]).geometry)

    simulate(visit)
    return found


def kinds_of(method: AnyMethod) -> list[Any]:
    """The types of its request, and of all that follows."""
    if isinstance(method, Method):
        return [method.request, method.reply]
    out, back = ON_STREAMS[method.name]
    return [method.request, *out, *back]
