"""Sets of attribute values, as ranges on one line.

All values are laid in one order: NULL, the booleans, the numbers, the strings, the instants, and
one point for everything opaque. Every constant has a next point, so each range can be half open,
and is empty exactly if it does not start before it ends.

That holds for numbers too. The constants here are integers and floats, of which only so many exist,
and no constant can tell apart the Decimals that lie between two neighbours. So all those Decimals
share one point, the next after the lower neighbour.
"""

import math
import sys
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable, Sequence
from decimal import Decimal
from operator import itemgetter
from typing import Any, TypeAlias

from .numbers import floor_of, next_after
from .times import Instant
from .values import KINDS, Scalar, Value, ValueKind

Point: TypeAlias = tuple[int, Any] | tuple[int, Any, bool]
"""A kind and a value of that kind. NULL and the opaque point have kinds of their own, and None.

A third item marks the point of the Decimals just above a number.
"""

Range: TypeAlias = tuple[Point, Point]
"""From the first point up to, but without, the second."""

Ranges: TypeAlias = tuple[Range, ...]
"""In order, with none empty and no two touching."""

NULL_POINT: Point = (min(ValueKind) - 1, None)
OPAQUE_POINT: Point = (max(ValueKind) + 1, None)
_END: Point = (max(ValueKind) + 2, None)
_FIRST_INSTANT: Point = (ValueKind.TIME, Instant(-(2**63)))  # long before the year 1

_WHOLE: dict[ValueKind, Range] = {
    ValueKind.BOOLEAN: ((ValueKind.BOOLEAN, False), (ValueKind.NUMBER, -math.inf)),
    ValueKind.NUMBER: ((ValueKind.NUMBER, -math.inf), (ValueKind.STRING, "")),
    ValueKind.STRING: ((ValueKind.STRING, ""), _FIRST_INSTANT),
    ValueKind.TIME: (_FIRST_INSTANT, OPAQUE_POINT),
}

EVERYTHING: Ranges = ((NULL_POINT, _END),)
NULL: Ranges = ((NULL_POINT, (ValueKind.BOOLEAN, False)),)
NOT_NULL: Ranges = (((ValueKind.BOOLEAN, False), _END),)
NUMBERS: Ranges = (_WHOLE[ValueKind.NUMBER],)
STRINGS: Ranges = (_WHOLE[ValueKind.STRING],)
STRINGS_AND_INSTANTS: Ranges = (((ValueKind.STRING, ""), OPAQUE_POINT),)
OPAQUE: Ranges = ((OPAQUE_POINT, _END),)

_end_of = itemgetter(1)


def point_of(value: Value) -> Point:
    if not (kind := KINDS.get(type(value))):
        return NULL_POINT if value is None else OPAQUE_POINT
    if not isinstance(value, Decimal):
        return kind, value
    below, is_equal = floor_of(value)
    return (kind, below) if is_equal else (kind, below, True)


def value_from(point: Point) -> Any:
    """The first value at or after `point` that is no Decimal."""
    return point[1] if len(point) == 2 else next_after(point[1])


def satisfying(symbol: str, constant: Scalar) -> Ranges:
    """The values of the constant's own kind for which `value symbol constant` is TRUE."""
    start, end = _WHOLE[KINDS[type(constant)]]
    at, after = point_of(constant), _after(constant)
    pieces = {
        "=": [(at, after)],
        "<>": [(start, at), (after, end)],
        "<": [(start, at)],
        "<=": [(start, after)],
        ">": [(after, end)],
        ">=": [(at, end)],
    }
    return _not_empty(pieces[symbol])


def starting_with(prefix: str) -> Ranges:
    stem = prefix.rstrip(chr(sys.maxunicode))  # the last character has no next one
    end = point_of(stem[:-1] + chr(ord(stem[-1]) + 1)) if stem else _FIRST_INSTANT
    return ((point_of(prefix), end),)


def complement(values: Ranges) -> Ranges:
    edges = [NULL_POINT, *(edge for piece in values for edge in piece), _END]
    return _not_empty(zip(edges[::2], edges[1::2], strict=True))


def union(sets: Iterable[Ranges]) -> Ranges:
    return _held_by(1, sets)


def intersection(sets: Sequence[Ranges]) -> Ranges:
    match sets:
        case [only]:
            return only
        case [[(our_start, our_end)], [(their_start, their_end)]]:  # the usual case needs no sweep
            start, end = max(our_start, their_start), min(our_end, their_end)
            return ((start, end),) if start < end else ()
        case _:
            return _held_by(len(sets), sets)


def includes(outer: Ranges, inner: Ranges) -> bool:
    """Whether every value of `inner` is one of `outer`."""
    for start, end in inner:
        place = bisect_right(outer, start, key=_end_of)
        if place == len(outer) or start < outer[place][0] or outer[place][1] < end:
            return False
    return True


def overlap(ours: Ranges, theirs: Ranges) -> bool:
    """Whether some value is in both."""
    if len(ours) > len(theirs):
        ours, theirs = theirs, ours
    for start, end in ours:
        place = bisect_right(theirs, start, key=_end_of)
        if place < len(theirs) and theirs[place][0] < end:
            return True
    return False


def is_single(piece: Range) -> bool:
    """Whether `piece` holds one constant and nothing else."""
    start, end = piece
    return len(start) == 2 and start[1] not in (None, -math.inf) and end == _after(start[1])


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


def _not_empty(pieces: Iterable[Range]) -> Ranges:
    return tuple((start, end) for start, end in pieces if start < end)


def _after(constant: Scalar) -> Point:
    """The next point on the line."""
    if isinstance(constant, str):
        return ValueKind.STRING, constant + "\0"
    if isinstance(constant, bool):
        return (ValueKind.NUMBER, -math.inf) if constant else (ValueKind.BOOLEAN, True)
    if isinstance(constant, Instant):
        return ValueKind.TIME, Instant(constant + 1)
    return ValueKind.NUMBER, constant, True
