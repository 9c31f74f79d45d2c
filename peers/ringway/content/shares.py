"""Guesses how much of one selector lies inside another. It guides choices, and decides nothing.

With no events to go by, it takes attributes to be independent, numbers to be spread evenly, and
the values of a list to be equally likely. What it cannot measure counts as a half.
"""

from . import ranges
from .ranges import Point, Ranges
from .regions import Region
from .selectors import Selector
from .values import Kind

_UNKNOWN = 0.5
_HUGE = 1e300  # larger numbers count as infinite, so that no sum of lengths overflows


def share_inside(inner: Selector, outer: Selector) -> float:
    """From 0, if no event of `inner` matches `outer`, to 1, if all do."""
    regions, total = inner.effective_filter.regions, 0.0
    for region in regions:
        best = 0.0
        for around in outer.effective_filter.regions:
            if region.may_overlap(around):
                best = max(best, _region_share(region, around))
        total += best
    if not total or not outer.pattern.overlaps(inner.pattern):
        return 0.0
    return total / len(regions) * (1.0 if outer.pattern.covers(inner.pattern) else _UNKNOWN)


def _region_share(inner: Region, outer: Region) -> float:
    share = _UNKNOWN ** len(outer.conditions - inner.conditions)
    for path, allowed in outer.bounds.items():
        share *= _values_share(inner.values_at(path), allowed)
    return share


def _values_share(values: Ranges, allowed: Ranges) -> float:
    if ranges.includes(allowed, values):
        return 1.0
    shared = ranges.intersection([values, allowed])
    if all(map(ranges.is_single, values)):
        return len(shared) / len(values)
    if not ranges.includes(ranges.NUMBERS, values):
        return _UNKNOWN
    # An open range is taken to end at twice the largest number in sight.
    sizes = (abs(_number(edge, _HUGE)) for piece in values + shared for edge in piece)
    horizon = 2 * max((size for size in sizes if 0 < size < _HUGE), default=1.0)
    whole = _length(values, horizon)
    return min(1.0, _length(shared, horizon) / whole) if whole else _UNKNOWN


def _length(numbers: Ranges, horizon: float) -> float:
    return sum(_number(end, horizon) - _number(start, horizon) for start, end in numbers)


def _number(edge: Point, horizon: float) -> float:
    kind, value = edge[:2]
    return float(max(-horizon, min(value, horizon))) if kind == Kind.NUMBER else horizon
