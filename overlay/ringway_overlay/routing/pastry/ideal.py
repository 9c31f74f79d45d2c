"""A Pastry overlay with exact leaf sets, in which every slot that can be filled is."""

from collections.abc import Sequence
from random import Random

from ringway_overlay.identity import BITS, Id
from ringway_overlay.link import Contact
from ringway_overlay.routing.circle import Circle
from ringway_overlay.routing.pastry.leaves import SIDES, LeafSet, distance
from ringway_overlay.routing.pastry.prefixes import Entry
from ringway_overlay.routing.pastry.table import PastryParameters, State


class IdealPrefixes:
    """Where a host stands has nothing to do with its id, so a slot's nearest is a random one."""

    def __init__(
        self, hosts: Sequence[Contact], parameters: PastryParameters, random: Random
    ) -> None:
        self._circle = Circle(hosts)
        self._parameters = parameters
        self._salt = random.getrandbits(BITS)

    def table(self, host: Id) -> State:
        circle, size, b = self._circle, self._parameters.leaves, self._parameters.b
        state, random = State(host, self._parameters), Random(host ^ self._salt)
        beside = (leaf for side in SIDES for leaf in circle.beside(host, side, size // 2))
        state.leaves = LeafSet(host, size, beside)
        for row in state.useful_rows():
            height = BITS - b * row
            first, width = host >> height << height, 1 << max(height - b, 0)
            for start in range(first, first + (1 << height), width):
                if not start <= host < start + width and (
                    places := circle.between(start, start + width)
                ):
                    state.prefixes.offer(Entry(circle.hosts[random.choice(places)]))
        return state

    def owner(self, key: Id) -> Id:
        after = self._circle.successor(key).id
        before = self._circle.hosts[self._circle.place(key) - 1].id
        return min(before, after, key=lambda host: distance(key, host))
