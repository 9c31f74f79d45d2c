"""The Chord invariant: one ordered ring, in which every list is exact."""

from collections.abc import Iterator, Sequence

from ringway_overlay.routing.chord.table import PREDECESSORS, ChordParameters
from ringway_overlay.routing.geometry import Snapshot


def check_ring(hosts: Sequence[Snapshot], parameters: ChordParameters) -> Iterator[str]:
    ring = sorted(hosts, key=lambda each: each.host.id)
    lists = {"successors": (1, parameters.successors), "predecessors": (-1, PREDECESSORS)}
    for place, snapshot in enumerate(ring):
        for name, (direction, length) in lists.items():
            steps = range(1, min(length, len(ring) - 1) + 1)
            expected = [ring[(place + direction * step) % len(ring)].host for step in steps]
            if snapshot.sections[name] != expected:
                yield f"{snapshot.host.id.short} has the wrong {name}"
