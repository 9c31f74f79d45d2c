"""Where the events that match a filter can lie, to tell when two filters share none.

A region gives some attributes a set of values each, and leaves the others free. The invariant is
that a filter's region holds every event that matches it. It holds no others if the filter is a
conjunction whose parts each test one attribute against constants, LIKE aside. An OR across
attributes is widened to the one region around its branches, and what cannot be analysed restricts
nothing. As there is never more than one region, the work is a sort for each level of nesting.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import TypeAlias

from . import ranges
from .ranges import Ranges
from .syntax import (
    And,
    Attribute,
    Between,
    Comparison,
    Expression,
    In,
    IsNull,
    Like,
    Literal,
    Not,
    Or,
    Path,
)

Region: TypeAlias = Mapping[Path, Ranges] | None
"""None is the region with no events."""

EVERYWHERE: Region = {}

_OPPOSITE = {"=": "<>", "<>": "=", "<": ">=", "<=": ">", ">": "<=", ">=": "<"}


def region_of(tree: Expression) -> Region:
    """A region that holds every event for which `tree` is TRUE."""
    region = _where(tree, True)
    if region is None:
        return None
    # If a.b is not NULL then a is a map, and so neither NULL nor a scalar.
    maps = {
        path[:length]: ranges.OPAQUE
        for path, values in region.items()
        if not ranges.intersection([values, ranges.NULL])
        for length in range(1, len(path))
    }
    return _meet([region, maps])


def overlap(ours: Region, theirs: Region) -> bool:
    """Whether some event lies in both regions."""
    if ours is None or theirs is None:
        return False
    return all(ranges.intersection([ours[path], theirs[path]]) for path in ours if path in theirs)


def _where(tree: Expression, truth: bool) -> Region:
    """A region around the events for which `tree` is `truth`.

    NOT asks for the other truth. It cannot take the complement, which holds the UNKNOWN too.
    """
    match tree:
        case Not(operand):
            return _where(operand, not truth)
        case And(operands):
            return (_meet if truth else _hull)(_where(operand, truth) for operand in operands)
        case Or(operands):
            return (_hull if truth else _meet)(_where(operand, truth) for operand in operands)
        case Literal(constant):
            return EVERYWHERE if constant is truth else None
        case Attribute():
            return _where(Comparison(tree, "=", Literal(True)), truth)
        case Between(Attribute() as name, low, high):
            return _where(And((Comparison(name, ">=", low), Comparison(name, "<=", high))), truth)
        case In(Attribute() as name, options):
            return _where(Or(tuple(Comparison(name, "=", option) for option in options)), truth)
        case Comparison(Attribute(path), symbol, Literal(constant)):
            if constant is None:
                return None
            values = ranges.satisfying(symbol if truth else _OPPOSITE[symbol], constant)
            return {path: values} if values else None
        case IsNull(Attribute(path)):
            return {path: ranges.NULL if truth else ranges.NOT_NULL}
        case Like(Attribute(path)):
            return {path: ranges.STRINGS}
        case _:
            return EVERYWHERE


def _meet(regions: Iterable[Region]) -> Region:
    """The events that lie in all of the regions."""
    demands: defaultdict[Path, list[Ranges]] = defaultdict(list)
    for region in regions:
        if region is None:
            return None
        for path, values in region.items():
            demands[path].append(values)
    shared = {path: ranges.intersection(sets) for path, sets in demands.items()}
    return shared if all(shared.values()) else None


def _hull(regions: Iterable[Region]) -> Region:
    """The smallest region around all of the regions."""
    branches = [region for region in regions if region is not None]
    if not branches:
        return None
    return {
        path: ranges.union(branch[path] for branch in branches)
        for path in branches[0]
        if all(path in branch for branch in branches)
    }
