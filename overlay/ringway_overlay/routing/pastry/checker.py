"""The Pastry invariant: every leaf set is exact. Routing tables only make lookups shorter."""

from collections.abc import Iterator, Sequence

from ringway_overlay.routing.circle import Circle
from ringway_overlay.routing.geometry import Snapshot
from ringway_overlay.routing.pastry.leaves import LARGER, SMALLER
from ringway_overlay.routing.pastry.table import PastryParameters

LEAF_SECTIONS = {"smaller leaves": SMALLER, "larger leaves": LARGER}


def check_leaf_sets(hosts: Sequence[Snapshot], parameters: PastryParameters) -> Iterator[str]:
    circle, half = Circle([each.host for each in hosts]), parameters.leaves // 2
    for snapshot in hosts:
        for name, side in LEAF_SECTIONS.items():
            if snapshot.sections[name] != circle.beside(snapshot.host.id, side, half):
                yield f"{snapshot.host.id.short} has the wrong {name}"
