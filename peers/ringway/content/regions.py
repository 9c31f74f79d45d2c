"""A region is a conjunction: the form in which filters are compared and indexed."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from . import ranges
from .ranges import Ranges
from .syntax import AS_INSTANT, Expression, Key, Path, path_order

Bounds: TypeAlias = Mapping[Path, Ranges]
"""The values that some attributes may have: never none, and never all. The others are free."""


@dataclass(frozen=True, slots=True)
class Region:
    """The events that lie within `bounds`, and of which all `conditions` are TRUE.

    The conditions are what bounds cannot say. Nothing is known of one but that it implies itself.
    """

    bounds: Bounds
    conditions: frozenset[Expression] = frozenset()

    def covers(self, other: "Region") -> bool:
        """Never wrongly True, and exact if neither has conditions."""
        for path, values in self.bounds.items():
            if not ranges.includes(values, other.values_at(path)):
                return False
        return self.conditions <= other.conditions

    def may_overlap(self, other: "Region") -> bool:
        """Never wrongly False, and exact if neither has conditions."""
        if len(self.bounds) > len(other.bounds):
            return other.may_overlap(self)
        for path, values in self.bounds.items():
            if path in other.bounds and not ranges.overlap(values, other.bounds[path]):
                return False
        return True

    def values_at(self, path: Path) -> Ranges:
        """The values that an attribute can have in this region."""
        for length in range(1, len(path)):
            holders = holders_of(path[length])
            if not ranges.overlap(holders, self.bounds.get(path[:length], holders)):
                return ranges.NULL  # the way to it leads through something that has no such key
        return self.bounds.get(path, ranges.EVERYTHING)

    def corner(self) -> dict[str, Any]:
        """Attributes that each have the least value within their bounds.

        A list is given as a map from positions, which a sieve reads alike.
        """
        attributes: dict[Any, Any] = {}
        for path in sorted(self.bounds, key=path_order):  # a map comes before what it holds
            least = self.bounds[path][0][0]
            if least != ranges.NULL_POINT:
                *outer, last = path[:-1] if path[-1] == AS_INSTANT else path
                holder = attributes
                for key in outer:
                    holder = holder[key]
                holder[last] = {} if least == ranges.OPAQUE_POINT else ranges.value_from(least)
        return attributes


EVERYWHERE = Region({})


def holders_of(key: Key) -> Ranges:
    """The values that can have something under `key`."""
    return ranges.STRINGS_AND_INSTANTS if key == AS_INSTANT else ranges.OPAQUE


def bounded(path: Path, values: Ranges) -> list[Region]:
    """The events whose attribute has one of `values`: one region, or none if there are none."""
    if values == ranges.EVERYTHING:
        return [EVERYWHERE]
    return [Region({path: values})] if values else []


def meet(regions: Sequence[Region]) -> list[Region]:
    """The events that lie in all of `regions`: one region, or none if there are none."""
    demands: defaultdict[Path, list[Ranges]] = defaultdict(list)
    for region in regions:
        for path, values in region.bounds.items():
            demands[path].append(values)
    shared = {path: ranges.intersection(sets) for path, sets in demands.items()}
    conditions = frozenset[Expression]().union(*(region.conditions for region in regions))
    return [Region(shared, conditions)] if all(shared.values()) else []


def merge(regions: Iterable[Region]) -> list[Region]:
    """The same events, with one region for all those that only bound the same attribute."""
    simple: defaultdict[Path, list[Ranges]] = defaultdict(list)
    others = []
    for region in regions:
        if len(region.bounds) == 1 and not region.conditions:
            [(path, values)] = region.bounds.items()
            simple[path].append(values)
        else:
            others.append(region)
    merged = [each for path, sets in simple.items() for each in bounded(path, ranges.union(sets))]
    merged += others
    return [EVERYWHERE] if EVERYWHERE in merged else merged


def hull(regions: Sequence[Region]) -> Bounds:
    """The tightest bounds around all of `regions`."""
    unions = {
        path: ranges.union(region.bounds[path] for region in regions)
        for path in regions[0].bounds
        if all(path in region.bounds for region in regions)
    }
    return {path: values for path, values in unions.items() if values != ranges.EVERYTHING}
