"""The Chord invariant: one ordered ring, in which every list is exact."""

from collections.abc import Iterator, Sequence

from ringway_overlay.routing.chord.table import PREDECESSORS, ChordParameters
from ringway_overlay.routing.circle import Circle
from ringway_overlay.routing.geometry import Snapshot


def check_ring(hosts: Sequence[Snapshot], parameters: ChordParameters) -> Iterator[str]:
    circle = Circle([each.host for each in hosts])
    lists = {"successors": (1, parameters.successors), "predecessors": (-1, PREDECESSORS)}
    for snapshot in hosts:
        for name, (direction, length) in lists.items():
            if snapshot.sections[name] != circle.beside(snapshot.host.id, direction, length):
                yield f"{snapshot.host.id.short} has the wrong {name}"
