"""Where in a relay tree a subscription goes. Pure.

Each relay can serve `fan_out` others, so a group with h hosts has room for (fan_out - 1)h + 1
recipients. Among the groups that have room and are not far larger than their siblings, a newcomer
goes to a group whose filters cover its own, or else to the group whose filters it widens least.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ringway_overlay.errors import BadInput

_MAX_IMBALANCE = 1.5  # times the mean size of a group, past which covering gives way to depth


@dataclass(frozen=True)
class Trees:
    """The shape of relay trees. Only experiments change it."""

    fan_out: int = 16
    covering: bool = True

    def __post_init__(self) -> None:
        if self.fan_out < 2:
            raise BadInput("a tree's fan-out is at least 2")


class PlacementOption(NamedTuple):
    """A relay stream's group, or a lone recipient, as it would be with the newcomer added."""

    size: int  # in copies of an event
    hosts: int
    widening: float


def choose(groups: Sequence[PlacementOption], downstreams: int, fan_out: int) -> int | None:
    """The index of the best group, or None if the newcomer should stay a direct downstream."""
    largest = max(fan_out, _MAX_IMBALANCE * sum(group.size for group in groups) / len(groups))

    def load(group: PlacementOption) -> float:
        return max(1, group.size / _room(group.hosts, fan_out)) if group.hosts else math.inf

    def cost(index: int) -> tuple[float, ...]:
        group = groups[index]
        # Among equals, fill one relay before starting another: fewer relays fail less often.
        relays = math.ceil(group.size / fan_out)
        return load(group), group.size > largest, group.widening, relays, -group.size

    best = min(range(len(groups)), key=cost)
    # Where hosts are too few for the bound, all of them exceed it alike.
    return best if load(groups[best]) <= downstreams / fan_out else None


def excess(group: tuple[int, int], level: tuple[int, int], fan_out: int) -> int:
    """How many recipients a group should give up. Each pair is a size and a number of hosts."""
    (size, hosts), (all_size, all_hosts) = group, level
    load = max(1, all_size / _room(all_hosts, fan_out))
    return max(0, size - math.ceil(load * _room(hosts, fan_out)))


def _room(hosts: int, fan_out: int) -> int:
    return (fan_out - 1) * hosts + 1
