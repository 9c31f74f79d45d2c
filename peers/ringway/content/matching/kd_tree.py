"""Finds the boxes that hold a point, where a box is a range along each of a few axes.

The boxes lie in the leaves of a k-d tree. A branch sorts its boxes along one axis and gives half
to each side, and every node knows the hull of what is below it, so a search skips the nodes whose
hull misses the point. With one axis, this is the textbook's augmented interval tree. Only the
order of points is used, so strings and open ends need no special case.

The tree is kept balanced by weight. A branch that leans too far is rotated if its axes allow, as
they do when ranges arrive in order, and is otherwise built anew, as in a scapegoat tree.
"""

from collections.abc import Iterator, Sequence
from typing import TypeAlias

from ringway.content.language.ranges import Point, Range

Box: TypeAlias = tuple[Range, ...]

_LEAF_SIZE = 8  # the most boxes in a leaf
_MAX_LEAN = 4  # how many times heavier than the other one side of a branch may be


class KdLeaf:
    """A few boxes. Like a branch it is immutable, so a change returns a new tree."""

    __slots__ = ("_boxes", "hull", "size")

    def __init__(self, boxes: list[Box]) -> None:
        self._boxes = boxes
        self.size = len(boxes)
        self.hull = boxes[0] if len(boxes) == 1 else _hull(boxes)

    def __iter__(self) -> Iterator[Box]:
        return iter(self._boxes)

    def plus(self, box: Box, depth: int = 0) -> "KdTree":
        return _build([*self._boxes, box], depth)

    def minus(self, box: Box, depth: int = 0) -> "KdTree":
        return KdLeaf([other for other in self._boxes if other != box])


class KdBranch:
    """The boxes that sort before `pivot` along `axis` are in `low`, and the others in `high`."""

    __slots__ = ("axis", "high", "hull", "low", "pivot", "size")

    def __init__(self, axis: int, pivot: Box, low: "KdTree", high: "KdTree") -> None:
        self.axis = axis
        self.pivot = pivot
        self.low = low
        self.high = high
        self.size: int = low.size + high.size
        self.hull: Box = tuple(map(_span, low.hull, high.hull))

    def __iter__(self) -> Iterator[Box]:
        yield from self.low
        yield from self.high

    def plus(self, box: Box, depth: int = 0) -> "KdTree":
        if self._is_low(box):
            return self._balanced(self.low.plus(box, depth + 1), self.high, depth)
        return self._balanced(self.low, self.high.plus(box, depth + 1), depth)

    def minus(self, box: Box, depth: int = 0) -> "KdTree":
        if self._is_low(box):
            return self._balanced(self.low.minus(box, depth + 1), self.high, depth)
        return self._balanced(self.low, self.high.minus(box, depth + 1), depth)

    def _is_low(self, box: Box) -> bool:
        return (box[self.axis], box) < (self.pivot[self.axis], self.pivot)

    def _over(self, low: "KdTree", high: "KdTree") -> "KdBranch":
        return KdBranch(self.axis, self.pivot, low, high)

    def _balanced(self, low: "KdTree", high: "KdTree", depth: int) -> "KdTree":
        if low.size <= _MAX_LEAN * high.size and high.size <= _MAX_LEAN * low.size:
            return self._over(low, high)
        heavy = low if low.size > high.size else high
        if isinstance(heavy, KdBranch) and heavy.axis == self.axis and low.size and high.size:
            # A rotation hands the inner half to the light side, so that half must not be too big.
            if heavy is high and heavy.low.size < 2 * heavy.high.size:
                return heavy._over(self._over(low, heavy.low), heavy.high)
            if heavy is low and heavy.high.size < 2 * heavy.low.size:
                return heavy._over(heavy.low, self._over(heavy.high, high))
        return _build([*low, *high], depth)


KdTree: TypeAlias = KdLeaf | KdBranch
"""An immutable set of boxes, all with the same axes."""


def boxes_at(tree: KdTree, point: Sequence[Point]) -> Iterator[Box]:
    """The boxes that hold `point`, which has a place on each axis."""
    pending = [tree]
    while pending:
        node = pending.pop()
        if not _holds(node.hull, point):
            continue
        if isinstance(node, KdBranch):
            pending += node.high, node.low
        else:
            for box in node:
                if box is node.hull or _holds(box, point):
                    yield box


def _holds(box: Box, point: Sequence[Point]) -> bool:
    for axis, (start, end) in enumerate(box):  # noqa: SIM110 - all() takes twice as long
        if not start <= point[axis] < end:
            return False
    return True


def _build(boxes: list[Box], depth: int) -> KdTree:
    if len(boxes) <= _LEAF_SIZE:
        return KdLeaf(boxes)
    axis = _best_axis(boxes, depth)
    boxes.sort(key=lambda box: (box[axis], box))
    half = len(boxes) // 2
    low, high = _build(boxes[:half], depth + 1), _build(boxes[half:], depth + 1)
    return KdBranch(axis, boxes[half], low, high)


def _best_axis(boxes: list[Box], depth: int) -> int:
    """The axis along which a cut goes through the fewest boxes. Equally good axes take turns."""
    sample = boxes[:: 1 + len(boxes) // 32]
    half = len(sample) // 2

    def crossings(axis: int) -> int:
        pieces = sorted(box[axis] for box in sample)
        cut = pieces[half][0]
        return sum(cut < end for _, end in pieces[:half]) + (pieces[0] == pieces[-1])

    count = len(boxes[0])
    return min(((depth + turn) % count for turn in range(count)), key=crossings)


def _hull(boxes: list[Box]) -> Box:
    axes = zip(*boxes, strict=True)
    return tuple((min(pieces)[0], max(end for _, end in pieces)) for pieces in axes)


def _span(ours: Range, theirs: Range) -> Range:
    return min(ours[0], theirs[0]), max(ours[1], theirs[1])
