"""A converged Chord overlay: one ordered ring, in which every list is exact. Pure.

`ConvergedRing` builds its tables from global knowledge, and `check_ring` compares real tables with
it.
"""

from collections.abc import Iterator, Sequence

from ringway_overlay.identity import Id
from ringway_overlay.link import Contact
from ringway_overlay.routing.chord.table import PREDECESSORS, ChordParameters, Ring
from ringway_overlay.routing.circle import Circle
from ringway_overlay.routing.geometry import Snapshot


class ConvergedRing:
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


def check_ring(hosts: Sequence[Snapshot], parameters: ChordParameters) -> Iterator[str]:
    circle = Circle([each.host for each in hosts])
    lists = {"successors": (1, parameters.successors), "predecessors": (-1, PREDECESSORS)}
    for snapshot in hosts:
        for name, (direction, length) in lists.items():
            if snapshot.sections[name] != circle.beside(snapshot.host.id, direction, length):
                yield f"{snapshot.host.id.short} has the wrong {name}"
