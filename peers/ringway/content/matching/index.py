"""Finds the selectors that match an event, at a cost that grows with the matches and not the index.

A few selectors are simply tried in turn. With more, a `SelectorTrie` proposes candidates. A batch
of events is first sorted into the cells of a grid, and only one event of each cell is matched.
"""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import chain, compress, count, repeat
from operator import eq
from typing import Any, Generic, Self, TypeVar

from ringway.content.language.evaluation import Attributes
from ringway.content.language.ranges import Point, point_of, value_from
from ringway.content.language.syntax import AS_INSTANT, Path
from ringway.content.language.values import ValueKind, as_instant, value_of
from ringway.content.selectors import Selector

from .dicts import forget
from .trie import SelectorTrie

T = TypeVar("T", bound=Hashable)

_MAX_LINEAR_SELECTORS = 16  # up to this many selectors, trying each is about as fast as the trie
_MIN_GRID_EVENTS = 16  # a batch of fewer events is not worth a grid
_MAX_GRID_AXES = 8  # attributes that all selectors together may test, for a grid to be built
_MAX_GRID_RANGES = 4096  # likewise, the ranges in all their filters
_MAX_CACHED_CELLS = 1024  # grid cells whose matches are remembered


class _GridAxis:
    """One attribute, and the edges that cut its values into intervals."""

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


class _Grid:
    """Sorts events into cells, so that all events in a cell match the same selectors.

    The ends of all the filters' ranges cut each attribute's line into intervals. A cell is a
    subject and one interval for each attribute. So a batch needs a binary search for each value,
    which `map` does at the speed of C, and few tests of filters.
    """

    def __init__(self, axes: list[_GridAxis]) -> None:
        self._axes = axes

    @classmethod
    def of(cls, selectors: Collection[Selector]) -> Self | None:
        """None if the selectors are too large, or test more than plain names against constants."""
        edges: defaultdict[Path, set[Point]] = defaultdict(set)
        room = _MAX_GRID_RANGES
        for selector in selectors:
            if (room := room - selector.effective_filter.size) < 0:
                return None
            for region in selector.effective_filter.regions:
                if region.conditions or not all(map(_is_top_level, region.bounds)):
                    return None
                for path, ranges in region.bounds.items():
                    edges[path].update(chain.from_iterable(ranges))
        return (
            cls([_GridAxis(*each) for each in edges.items()])
            if len(edges) <= _MAX_GRID_AXES
            else None
        )

    def keys(
        self, subjects: Sequence[str], attributes: Sequence[dict[str, Any]]
    ) -> Sequence[Hashable]:
        """The cell of each event."""
        if not self._axes:
            return subjects
        return list(zip(subjects, *(axis.cells(attributes) for axis in self._axes), strict=True))


def _is_top_level(path: Path) -> bool:
    return path[1:] in ((), (AS_INSTANT,))


def _only_kind(values: list[Any]) -> ValueKind | None:
    types = set(map(type, values))
    if types == {str}:
        return ValueKind.STRING
    if types == {int} or (types <= {int, float} and all(map(eq, values, values))):  # and no NaN
        return ValueKind.NUMBER
    return None


class _IndexedSelector(Generic[T]):
    """One selector, ready to test, and how many times each value was added under it."""

    __slots__ = ("condition", "fits_subject", "steps", "values")

    def __init__(self, selector: Selector) -> None:
        self.fits_subject = selector.pattern.matches
        self.condition = selector.filter.condition if selector.filter else None
        self.steps = 1 + selector.effort.steps
        self.values: dict[T, int] = {}


class Index(Generic[T]):
    """A multiset of (selector, value) pairs, which gives the values that match an event."""

    def __init__(self) -> None:
        self.steps = 0  # of evaluation that all matching so far has taken, at most
        self._entries: dict[Selector, _IndexedSelector[T]] = {}
        self._trie: SelectorTrie[_IndexedSelector[T]] = SelectorTrie()
        self._few: tuple[_IndexedSelector[T], ...] | None = ()
        self._few_steps = 0
        self._size = 0
        self._cache: dict[Hashable, Collection[T]] = {}  # matches, by a key of the grid

    def __len__(self) -> int:
        return self._size

    def add(self, selector: Selector, value: T) -> None:
        """A pair that is added twice stays until it is removed twice."""
        entry = self._entries.get(selector) or _IndexedSelector(selector)
        is_new = not entry.values
        entry.values[value] = entry.values.get(value, 0) + 1
        self._size += 1
        self._cache.clear()
        if is_new:
            self._entries[selector] = entry
            self._trie.add(selector, entry)
            self._choose_method()

    def remove(self, selector: Selector, value: T) -> None:
        """Raises `KeyError`, and changes nothing, if the pair is not here."""
        entry = self._entries[selector]
        entry.values[value] -= 1
        self._size -= 1
        self._cache.clear()
        if not entry.values[value]:
            forget(entry.values, value)
        if not entry.values:
            forget(self._entries, selector)
            self._trie.remove(selector, entry)
            self._choose_method()

    def match(self, subject: str, attributes: Attributes) -> Collection[T]:
        """The values of the selectors that match, each once. Later changes do not affect it."""
        found: dict[T, int] = {}
        if self._few is not None:
            self.steps += self._few_steps
            for entry in self._few:
                if entry.fits_subject(subject) and (
                    entry.condition is None or entry.condition(attributes)
                ):
                    found |= entry.values
        else:
            for entry in dict.fromkeys(self._trie.candidates(subject, attributes)):
                self.steps += entry.steps
                if entry.condition is None or entry.condition(attributes):
                    found |= entry.values
        return found.keys()

    def match_all(
        self, subjects: Sequence[str], attributes: Sequence[dict[str, Any]]
    ) -> Mapping[T, Sequence[int]]:
        """For each value, the positions of the events that it matches, in order."""
        if len(subjects) == 1:
            return dict.fromkeys(self.match(subjects[0], attributes[0]), (0,))
        if len(subjects) < _MIN_GRID_EVENTS or not self._grid:
            return _positions(list(map(self.match, subjects, attributes)))
        keys, known = self._grid.keys(subjects, attributes), self._cache
        if len(known) > _MAX_CACHED_CELLS:
            known.clear()
        try:
            matches = list(map(known.__getitem__, keys))
        except KeyError:
            for key, at in dict(zip(keys, range(len(keys)), strict=True)).items():
                if key not in known:
                    known[key] = tuple(self.match(subjects[at], attributes[at]))
            matches = list(map(known.__getitem__, keys))
        if matches.count(matches[0]) == len(matches):
            return dict.fromkeys(matches[0], range(len(matches)))
        return _positions(matches)

    @cached_property
    def _grid(self) -> _Grid | None:
        return _Grid.of(self._entries)

    def _choose_method(self) -> None:
        vars(self).pop("_grid", None)
        self._few = (
            tuple(self._entries.values()) if len(self._entries) <= _MAX_LINEAR_SELECTORS else None
        )
        self._few_steps = sum(entry.steps for entry in self._few or ())


def _positions(matches: Sequence[Collection[T]]) -> Mapping[T, Sequence[int]]:
    positions: defaultdict[T, list[int]] = defaultdict(list)
    for at in compress(count(), matches):
        for value in matches[at]:
            positions[value].append(at)
    return positions
