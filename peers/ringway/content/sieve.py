"""Finds the few selectors that an event may match, without looking at the others.

Selectors are filed in one trie, along their `routes`. An event follows every step that it
satisfies, at the cost of a hash lookup each, and notes its value at each `IN_RANGE`. Where routes
end, those values are a point, and a tree of `boxes` says which ranges hold it.
"""

from collections.abc import Hashable, Iterator
from typing import Generic, TypeVar

from .boxes import Box, BoxTree, Leaf, boxes_at
from .evaluation import Attributes, look_into
from .ranges import OPAQUE_POINT, Point, point_of
from .routes import END_OF_SUBJECT, IN_RANGE, Step, routes_of
from .selectors import Selector
from .subjects import ONE, REST
from .syntax import AS_INSTANT
from .tables import forget
from .values import as_instant, value_of

T = TypeVar("T", bound=Hashable)


class _Node(Generic[T]):
    """The steps that lead on from here, and the items whose routes end here."""

    __slots__ = ("boxes", "children", "items")

    def __init__(self) -> None:
        self.children: dict[Step, _Node[T]] = {}
        self.items: dict[Box, dict[T, None]] = {}
        self.boxes: BoxTree | None = None

    def add(self, box: Box, item: T) -> None:
        if box not in self.items:
            self.items[box] = {}
            self.boxes = self.boxes.plus(box) if self.boxes else Leaf([box])
        self.items[box][item] = None

    def remove(self, box: Box, item: T) -> None:
        forget(self.items[box], item)
        if not self.items[box]:
            forget(self.items, box)
            self.boxes = self.boxes.minus(box) if self.boxes and self.items else None


class Sieve(Generic[T]):
    """Holds items, each under one selector."""

    def __init__(self) -> None:
        self._root: _Node[T] = _Node()

    def add(self, selector: Selector, item: T) -> None:
        for steps, box in routes_of(selector):
            node = self._root
            for step in steps:
                if step not in node.children:
                    node.children[step] = _Node()
                node = node.children[step]
            node.add(box, item)

    def remove(self, selector: Selector, item: T) -> None:
        for steps, box in routes_of(selector):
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
        """Items whose pattern matches, among them all whose filter does. Some may come twice."""
        pending: list[tuple[_Node[T], tuple[Point, ...]]] = []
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

    def _ends_of(self, subject: str) -> list[_Node[T]]:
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


def _tested(node: _Node[T], holder: object) -> list[tuple[_Node[T], Point]]:
    """Each attribute in `holder` that a route names after `node`: its own node, and its value."""
    found = []
    for named, held in _named(node.children, holder):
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


def _named(nodes: dict[Step, _Node[T]], holder: object) -> list[tuple[_Node[T], object]]:
    """What `holder` has under the keys of `nodes`, by a walk through the shorter of the two."""
    if type(holder) is dict:
        if len(holder) < len(nodes):
            return [(nodes[key], held) for key, held in holder.items() if key in nodes]
        return [(node, holder[key]) for key, node in nodes.items() if key in holder]
    if type(holder) is list and len(holder) < len(nodes):
        return [(nodes[at], held) for at, held in enumerate(holder) if at in nodes]
    return [
        (node, look_into(holder, key))
        for key, node in nodes.items()
        if isinstance(key, str) or (isinstance(key, int) and key >= 0)
    ]
