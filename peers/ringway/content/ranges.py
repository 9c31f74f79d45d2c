"""Sets of attribute values, as ranges on one line.

All values are laid in one order: NULL, the booleans, the numbers, the strings, and one point for
everything opaque. Every constant has a next value, even a number, since only so many integers and
floats exist. So each range can be half open, and is empty exactly if it does not start before it
ends: `x > 1 AND x < 1.0000000000000002` needs no special case.
"""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import TypeAlias

from .values import KINDS, Kind, Scalar

Point: TypeAlias = tuple[int] | tuple[int, Scalar]
"""A kind and a value. A kind alone comes before all its values."""

Range: TypeAlias = tuple[Point, Point]
"""From the first point up to, but without, the second."""

Ranges: TypeAlias = tuple[Range, ...]
"""In order, with none empty and no two touching."""

_WHOLE: dict[Kind, Range] = {
    Kind.BOOLEAN: ((Kind.BOOLEAN, False), (Kind.BOOLEAN + 1,)),
    Kind.NUMBER: ((Kind.NUMBER, -math.inf), (Kind.NUMBER + 1,)),
    Kind.STRING: ((Kind.STRING, ""), (Kind.STRING + 1,)),
}

NULL: Ranges = (((min(Kind) - 1,), (min(Kind),)),)
OPAQUE: Ranges = (((max(Kind) + 1,), (max(Kind) + 2,)),)
STRINGS: Ranges = (_WHOLE[Kind.STRING],)


def satisfying(symbol: str, constant: Scalar) -> Ranges:
    """The values for which `value symbol constant` is TRUE."""
    kind = KINDS[type(constant)]
    start, end = _WHOLE[kind]
    at: Point = (kind, constant)
    after: Point = end if constant is True else (kind, _successor(constant))
    pieces = {
        "=": [(at, after)],
        "<>": [(start, at), (after, end)],
        "<": [(start, at)],
        "<=": [(start, after)],
        ">": [(after, end)],
        ">=": [(at, end)],
    }
    return tuple((low, high) for low, high in pieces[symbol] if low < high)


def union(sets: Iterable[Ranges]) -> Ranges:
    return _held_by(1, sets)


def intersection(sets: Sequence[Ranges]) -> Ranges:
    return sets[0] if len(sets) == 1 else _held_by(len(sets), sets)


def _held_by(enough: int, sets: Iterable[Ranges]) -> Ranges:
    """The values that at least `enough` of the sets hold, in one sweep along the line."""
    changes: Counter[Point] = Counter()
    for ranges in sets:
        for start, end in ranges:
            changes[start] += 1
            changes[end] -= 1
    edges, holders = [], 0
    for point in sorted(changes):
        was_inside = holders >= enough
        holders += changes[point]
        if (holders >= enough) != was_inside:
            edges.append(point)
    return tuple(zip(edges[::2], edges[1::2], strict=True))


def _successor(constant: Scalar) -> Scalar:
    if isinstance(constant, str):
        return constant + "\0"
    if constant is False:
        return True
    return min(math.floor(constant) + 1, math.nextafter(constant, math.inf))


NOT_NULL: Ranges = union([*((whole,) for whole in _WHOLE.values()), OPAQUE])
