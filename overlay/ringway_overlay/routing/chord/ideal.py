"""A Chord ring as it is once converged."""

from collections.abc import Sequence

from ringway_overlay.identity import Id
from ringway_overlay.link import Contact
from ringway_overlay.routing.chord.table import PREDECESSORS, ChordParameters, Ring
from ringway_overlay.routing.circle import Circle


class IdealRing:
    def __init__(self, hosts: Sequence[Contact], parameters: ChordParameters) -> None:
        self._circle = Circle(hosts)
        self._length = parameters.successors

    def table(self, host: Id) -> Ring:
        ring = Ring(host, self._length)
        ring.set_successors(self._circle.beside(host, 1, self._length))
        ring.set_predecessors(self._circle.beside(host, -1, PREDECESSORS))
        for index in ring.finger_indices():
            ring.set_finger(index, self._circle.successor(ring.finger_start(index)))
        return ring

    def owner(self, key: Id) -> Id:
        return self._circle.successor(key).id
