"""Finds the few selectors that an event may match, without looking at the others.

Selectors are stored along paths in one trie. A path spells out what an event must have: the
pattern's tokens, `END_OF_SUBJECT`, and then for each attribute its keys and either one value or
`IN_RANGE`. The ranges themselves make up the path's box. So `trades.* where venue = 'X' AND
at.price > 5` has the path

    trades, *, END_OF_SUBJECT, at, price, IN_RANGE, venue, 'X'    with the box (> 5,)

Attributes are sorted, so the order of conjuncts does not matter. A selector has a path for each of
its regions, and for each value of an `IN` list. Every event that matches the selector follows one
of them.

An event follows every step that it satisfies, at the cost of a hash lookup each, and notes its
value at each `IN_RANGE`. Where paths end, those values are a point, and a k-d tree says which boxes
hold it.
"""

from collections.abc import Hashable, Iterator
from enum import IntEnum
from itertools import product
from typing import Final, Generic, NamedTuple, TypeAlias, TypeVar

from ringway.content.language import ranges
from ringway.content.language.evaluation import Attributes, look_into
from ringway.content.language.ranges import OPAQUE_POINT, Point, Ranges, point_of
from ringway.content.language.regions import Region
from ringway.content.language.syntax import AS_INSTANT, Key, Path, path_order
from ringway.content.language.values import as_instant, value_of
from ringway.content.selectors import Selector
from ringway.content.subjects import ONE, REST

from .dicts import forget
from .kd_tree import Box, KdLeaf, KdTree, boxes_at

T = TypeVar("T", bound=Hashable)

MAX_ATTRIBUTES = 8  # on one path; the filter itself tests any others
MAX_COMBINATIONS = 32  # the paths that several lists of one region may multiply to


class _PathMarker(IntEnum):
    END_OF_SUBJECT = -2  # no key is below -1
    IN_RANGE = -3


END_OF_SUBJECT: Final = _PathMarker.END_OF_SUBJECT
IN_RANGE: Final = _PathMarker.IN_RANGE

Step: TypeAlias = Key | Point | _PathMarker


class _TriePath(NamedTuple):
    steps: tuple[Step, ...]
    box: Box


def _paths_of(selector: Selector) -> list[_TriePath]:
    """The paths of `selector`, each once. They are the same every time."""
    start: tuple[Step, ...] = (*selector.pattern.tokens, END_OF_SUBJECT)
    regions = selector.effective_filter.regions
    return list(dict.fromkeys(each for region in regions for each in _region_paths(start, region)))


def _region_paths(start: tuple[Step, ...], region: Region) -> Iterator[_TriePath]:
    bounds = _few_combinations(_indexable_bounds(region))
    # Lists come last, so that the paths for their values share all that comes before.
    paths = sorted(bounds, key=lambda path: (len(bounds[path]) > 1, path_order(path)))
    for pieces in product(*(bounds[path] for path in paths)):
        steps, box = list(start), []
        for path, piece in zip(paths, pieces, strict=True):
            if ranges.is_single(piece):
                steps += *path, piece[0]
            else:
                steps += *path, IN_RANGE
                box.append(piece)
        yield _TriePath(tuple(steps), tuple(box))


def _indexable_bounds(region: Region) -> dict[Path, Ranges]:
    """The bounds that demand a value, since the trie looks only at what an event has."""
    demanding = [
        (path, values)
        for path, values in region.bounds.items()
        if values not in (ranges.OPAQUE, ranges.STRINGS_AND_INSTANTS)  # the keys below imply these
        and not ranges.overlap(ranges.NULL, values)
    ]
    if len(demanding) > MAX_ATTRIBUTES:
        demanding.sort(key=lambda bound: not ranges.is_single(bound[1][0]))  # equalities first
    return dict(demanding[:MAX_ATTRIBUTES])


def _few_combinations(bounds: dict[Path, Ranges]) -> dict[Path, Ranges]:
    """Keep the longest list whole. A list that would multiply it too far becomes a single range."""
    kept, combinations = {}, 1
    for path, values in sorted(bounds.items(), key=lambda bound: -len(bound[1])):
        if combinations == 1 or combinations * len(values) <= MAX_COMBINATIONS:
            combinations *= len(values)
            kept[path] = values
        else:
            kept[path] = ((values[0][0], values[-1][1]),)
    return kept


class _TrieNode(Generic[T]):
    """The steps that lead on from here, and the items whose paths end here."""

    __slots__ = ("boxes", "children", "items")

    def __init__(self) -> None:
        self.children: dict[Step, _TrieNode[T]] = {}
        self.items: dict[Box, dict[T, None]] = {}
        self.boxes: KdTree | None = None

    def add(self, box: Box, item: T) -> None:
        if box not in self.items:
            self.items[box] = {}
            self.boxes = self.boxes.plus(box) if self.boxes else KdLeaf([box])
        self.items[box][item] = None

    def remove(self, box: Box, item: T) -> None:
        forget(self.items[box], item)
        if not self.items[box]:
            forget(self.items, box)
            self.boxes = self.boxes.minus(box) if self.boxes and self.items else None


class SelectorTrie(Generic[T]):
    """Holds items, each under one selector, and proposes the items that an event may match."""

    def __init__(self) -> None:
        self._root: _TrieNode[T] = _TrieNode()

    def add(self, selector: Selector, item: T) -> None:
        for steps, box in _paths_of(selector):
            node = self._root
            for step in steps:
                if step not in node.children:
                    node.children[step] = _TrieNode()
                node = node.children[step]
            node.add(box, item)

    def remove(self, selector: Selector, item: T) -> None:
        for steps, box in _paths_of(selector):
            trail = [self._root]
            for step in steps:
                trail.append(trail[-1].children[step])
            trail[-1].remove(box, item)
            for step in reversed(steps):
                node = trail.pop()
                if node.children or node.items:
                    break
                forget(trail[-1].children, step)

    def candidates(self, subject: str, attributes: Attributes) -> Iterator[T]:
        """A superset of the items that match. Their patterns all match, and some may come twice."""
        pending: list[tuple[_TrieNode[T], tuple[Point, ...]]] = []
        for end in self._ends_of(subject):
            if node := end.children.get(END_OF_SUBJECT):
                pending.append((node, ()))
        while pending:
            node, point = pending.pop()
            if node.boxes:
                for box in boxes_at(node.boxes, point):
                    yield from node.items[box]
            if node.children:
                for named, value in _tested(node, attributes):
                    if equal := named.children.get(value):
                        pending.append((equal, point))
                    if ranged := named.children.get(IN_RANGE):
                        pending.append((ranged, (*point, value)))

    def _ends_of(self, subject: str) -> list[_TrieNode[T]]:
        """The nodes at the last tokens of the patterns that match `subject`."""
        level, ends = [self._root], []
        for token in subject.split("."):
            parents, level = level, []
            for parent in parents:
                if rest := parent.children.get(REST):
                    ends.append(rest)
                if one := parent.children.get(ONE):
                    level.append(one)
                if (same := parent.children.get(token)) and same is not one:
                    level.append(same)
        return ends + level


def _tested(node: _TrieNode[T], container: object) -> list[tuple[_TrieNode[T], Point]]:
    """The node and the value of each attribute in `container` that a path names after `node`."""
    found = []
    for named, held in _named(node.children, container):
        if held is not None:
            point = point_of(value := value_of(held))
            found.append((named, point))
            if point is OPAQUE_POINT:
                found += _tested(named, held)
            elif (timed := named.children.get(AS_INSTANT)) and (
                (instant := as_instant(value)) is not None
            ):
                found.append((timed, point_of(instant)))
    return found


def _named(nodes: dict[Step, _TrieNode[T]], container: object) -> list[tuple[_TrieNode[T], object]]:
    """What `container` has under the keys of `nodes`, by a walk through the shorter of the two."""
    if type(container) is dict:
        if len(container) < len(nodes):
            return [(nodes[key], held) for key, held in container.items() if key in nodes]
        return [(node, container[key]) for key, node in nodes.items() if key in container]
    if type(container) is list and len(container) < len(nodes):
        return [(nodes[at], held) for at, held in enumerate(container) if at in nodes]
    return [
        (node, look_into(container, key))
        for key, node in nodes.items()
        if isinstance(key, str) or (isinstance(key, int) and key >= 0)
    ]
