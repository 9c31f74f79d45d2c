"""A converged Pastry overlay, from global knowledge. Pure.

`ConvergedPrefixes` has exact leaf sets, and fills every slot that can be filled. `check_leaf_sets`
asks only for exact leaf sets, since routing tables only make lookups shorter.
"""

from collections.abc import Iterator, Sequence
from random import Random

from ringway_overlay.identity import BITS, Id
from ringway_overlay.link import Contact
from ringway_overlay.routing.circle import Circle
from ringway_overlay.routing.geometry import Snapshot
from ringway_overlay.routing.pastry.leaves import LARGER, SIDES, SMALLER, LeafSet, distance
from ringway_overlay.routing.pastry.prefixes import RowEntry
from ringway_overlay.routing.pastry.table import PastryParameters, PastryState


class ConvergedPrefixes:
    """Where a host stands has nothing to do with its id, so a slot's nearest is a random one."""

    def __init__(
        self, hosts: Sequence[Contact], parameters: PastryParameters, random: Random
    ) -> None:
        self._circle = Circle(hosts)
        self._parameters = parameters
        self._salt = random.getrandbits(BITS)

    def table(self, host: Id) -> PastryState:
        circle, size, b = self._circle, self._parameters.leaves, self._parameters.b
        state, random = PastryState(host, self._parameters), Random(host ^ self._salt)
        beside = (leaf for side in SIDES for leaf in circle.beside(host, side, size // 2))
        state.leaves = LeafSet(host, size, beside)
        for row in state.useful_rows():
            height = BITS - b * row
            first, width = host >> height << height, 1 << max(height - b, 0)
            for start in range(first, first + (1 << height), width):
                if not start <= host < start + width and (
                    places := circle.between(start, start + width)
                ):
                    state.prefixes.offer(RowEntry(circle.hosts[random.choice(places)]))
        return state

    def owner(self, key: Id) -> Id:
        after = self._circle.successor(key).id
        before = self._circle.hosts[self._circle.place(key) - 1].id
        return min(before, after, key=lambda host: distance(key, host))


LEAF_SECTIONS = {"smaller leaves": SMALLER, "larger leaves": LARGER}


def check_leaf_sets(hosts: Sequence[Snapshot], parameters: PastryParameters) -> Iterator[str]:
    circle, half = Circle([each.host for each in hosts]), parameters.leaves // 2
    for snapshot in hosts:
        for name, side in LEAF_SECTIONS.items():
            if snapshot.sections[name] != circle.beside(snapshot.host.id, side, half):
                yield f"{snapshot.host.id.short} has the wrong {name}"
