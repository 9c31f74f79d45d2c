"""Zones as boxes on a torus: what is near what. Pure.

Splits take the axes in turn, so bit i of a key or a zone belongs to axis i mod d.
"""

import functools
from collections.abc import Iterator
from typing import NamedTuple

from ringway_overlay.identity import BITS, SPACE, Id
from ringway_overlay.link.contact import Contact
from ringway_overlay.routing.can.zones import MAX_DIMENSIONS, Zone, Zones, path, read_state

Point = tuple[int, ...]
Box = tuple[tuple[int, int], ...]  # the least and the greatest coordinate on each axis

_NOWHERE = MAX_DIMENSIONS * SPACE**2  # further than any zone is from any point


class Face(NamedTuple):
    """One side of a zone."""

    zone: Zone
    axis: int
    side: str  # "0" for the low one, "1" for the high


class Torus:
    """The geometry of zones in some number of dimensions, with each axis wrapping round."""

    def __init__(self, dimensions: int) -> None:
        self.dimensions = dimensions
        self._bits = -(-BITS // dimensions)
        self._size = 1 << self._bits
        self._box = functools.lru_cache(maxsize=1 << 14)(self._measure)
        self.post = functools.lru_cache(maxsize=1 << 14)(self._post)

    def point(self, key: int) -> Point:
        return tuple([low for low, _ in self._measure(path(key))])

    def separation(self, point: Point, zone: Zone) -> int:
        """The square of the distance to the nearest point of a zone."""
        size, total = self._size, 0
        for at, (low, high) in zip(point, self._box(zone), strict=True):
            if not low <= at <= high:
                total += min((low - at) % size, (at - high) % size) ** 2
        return total

    def rank(self, point: Point, host: Id, zones: Zones) -> int:
        """Nearest first. Of zones that overlap, the smallest comes first, as it will prevail."""
        ranks = [self.separation(point, zone) * (BITS + 1) + BITS - len(zone) for zone in zones]
        return min(ranks, default=_NOWHERE * (BITS + 1)) * SPACE + host

    def touch(self, ours: Zones, theirs: Zones) -> bool:
        """Whether any two of these zones share a face, or overlap."""
        return any(self._touch(a, b) for a in ours for b in theirs)

    def facing(self, zone: Zone) -> Iterator[Face]:
        """The faces that lie against a zone's own, if all zones were of its size."""
        for axis in range(min(self.dimensions, len(zone))):
            bits, beside = zone[axis :: self.dimensions], list(zone)
            for step, side in ((1, "0"), (-1, "1")):
                place = (int(bits, 2) + step) % (1 << len(bits))
                beside[axis :: self.dimensions] = f"{place:0{len(bits)}b}"
                yield Face("".join(beside), axis, side)

    def parts(self, face: Face) -> list[Face]:
        """What becomes of a face when its zone is split."""
        zone, axis, side = face
        halves = side if len(zone) % self.dimensions == axis else "01"
        return [Face(zone + half, axis, side) for half in halves]

    def corner(self, face: Face) -> Zone:
        """The path of the least key on a face."""
        one_round = "0" * face.axis + face.side + "0" * (self.dimensions - face.axis - 1)
        return face.zone + (one_round * self._bits)[len(face.zone) : BITS]

    def exit(self, zones: Zones, goal: Point) -> Point | None:
        """The first point outside some zones on the way to a goal, unless they hold it."""
        box = self._box(min(zones, key=lambda zone: self.separation(goal, zone)))
        nearest, steps = list(goal), []
        for axis, (at, (low, high)) in enumerate(zip(goal, box, strict=True)):
            if not low <= at <= high:
                below = (low - at) % self._size < (at - high) % self._size
                nearest[axis] = low if below else high
                steps.append((axis, -1 if below else 1))
        if not steps:
            return None
        axis, step = steps[0]
        nearest[axis] = (nearest[axis] + step) % self._size
        return tuple(nearest)

    def _post(self, zone: Zone) -> Zone:
        """The path of the key from which a zone watches its sibling: it touches the sibling's."""
        axis = (len(zone) - 1) % self.dimensions
        return self.corner(Face(zone, axis, "1" if zone[-1] == "0" else "0"))

    def _touch(self, a: Zone, b: Zone) -> bool:
        apart = False
        for (low, high), (other_low, other_high) in zip(self._box(a), self._box(b), strict=True):
            if high < other_low or other_high < low:
                gap = min((other_low - high) % self._size, (low - other_high) % self._size)
                if apart or gap > 1:
                    return False
                apart = True
        return True

    def _measure(self, zone: Zone) -> Box:
        sides = []
        for axis in range(self.dimensions):
            bits = zone[axis :: self.dimensions]
            free = self._bits - len(bits)
            low = int(bits or "0", 2) << free
            sides.append((low, low + (1 << free) - 1))
        return tuple(sides)


@functools.cache
def torus_of(dimensions: int) -> Torus:
    """One for all hosts of a process, so that they share its cache."""
    return Torus(dimensions)


def distance(key: Id, host: Contact) -> int:
    dimensions, zones = read_state(host.state)
    return torus_of(dimensions).rank(_point(key, dimensions), host.id, zones)


@functools.lru_cache(maxsize=256)
def _point(key: Id, dimensions: int) -> Point:
    return torus_of(dimensions).point(key)
