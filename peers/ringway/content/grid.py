"""Matches many events at once, by noticing which are alike.

The ends of all the filters' ranges cut each attribute's line into cells. Events with the same
subject, and their values in the same cells, match the same selectors. So a run of events needs a
binary search for each value, which `map` does at the speed of C, and few tests of filters.
"""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Iterator, Sequence
from itertools import chain, repeat
from operator import eq
from typing import Any, Self

from .ranges import Point, point_of, value_from
from .selectors import Selector
from .syntax import AS_INSTANT, Path
from .values import Kind, as_instant, value_of

_MAX_NAMES = 8
_MAX_RANGES = 4096


class _Axis:
    def __init__(self, path: Path, edges: Iterable[Point]) -> None:
        self._name = str(path[0])
        self._reads_instants = path[-1] == AS_INSTANT
        self._edges = sorted(edges)
        self._values = list(map(value_from, self._edges))

    def cells(self, attributes: Sequence[dict[str, Any]]) -> Iterator[int]:
        values: list[Any] = list(map(dict.get, attributes, repeat(self._name)))
        if self._reads_instants:
            values = list(map(as_instant, map(value_of, values)))
        if not (kind := _only_kind(values)):
            return map(bisect_right, repeat(self._edges), map(point_of, map(value_of, values)))
        # The same search, among the edges of that kind alone, where bare values compare.
        low, high = (bisect_left(self._edges, (each,)) for each in (kind, kind + 1))
        return map(bisect_right, repeat(self._values), values, repeat(low), repeat(high))


class Grid:
    def __init__(self, axes: list[_Axis]) -> None:
        self._axes = axes

    @classmethod
    def of(cls, selectors: Collection[Selector]) -> Self | None:
        """None if they are too large, or test more than top-level attributes against constants."""
        edges: defaultdict[Path, set[Point]] = defaultdict(set)
        room = _MAX_RANGES
        for selector in selectors:
            if (room := room - selector.effective_filter.size) < 0:
                return None
            for region in selector.effective_filter.regions:
                if region.conditions or not all(map(_is_top_level, region.bounds)):
                    return None
                for path, ranges in region.bounds.items():
                    edges[path].update(chain.from_iterable(ranges))
        return cls([_Axis(*each) for each in edges.items()]) if len(edges) <= _MAX_NAMES else None

    def keys(
        self, subjects: Sequence[str], attributes: Sequence[dict[str, Any]]
    ) -> Sequence[Hashable]:
        """One for each event. Events with equal keys match the same selectors."""
        if not self._axes:
            return subjects
        return list(zip(subjects, *(axis.cells(attributes) for axis in self._axes), strict=True))


def _is_top_level(path: Path) -> bool:
    return path[1:] in ((), (AS_INSTANT,))


def _only_kind(values: list[Any]) -> Kind | None:
    types = set(map(type, values))
    if types == {str}:
        return Kind.STRING
    if types == {int} or (types <= {int, float} and all(map(eq, values, values))):  # and no NaN
        return Kind.NUMBER
    return None
