"""Summarises many selectors by the few that cover them all, as a Siena router does.

The selectors form a forest, in which each lies under a selector that covers it. The roots are the
summary. Covering is transitive, so a root that becomes covered takes its whole tree along, and only
the direct children of a removed selector need a new place.
"""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

from ringway.content.language import ranges
from ringway.content.language.filters import SortKey
from ringway.content.language.ranges import Point, Ranges
from ringway.content.language.regions import Region
from ringway.content.language.values import ValueKind
from ringway.content.selectors import Selector

from .dicts import forget
from .trie import SelectorTrie

_MAX_MISSES = 16  # how many comparisons a search may make in vain
_NEIGHBOURS = 2  # on each side: the roots against which widening is estimated
_MIN_WIDENING = 1e-6  # zero is kept for what is known to be covered
_UNKNOWN_SHARE = 0.5  # the estimate for what cannot be measured
_MAX_FINITE = 1e300  # larger numbers count as infinite, so that no sum of lengths overflows

_Rank: TypeAlias = tuple[tuple[str, ...], SortKey, str, str]


class CoverChange(NamedTuple):
    """The roots that a cover gained and lost. Apply `entered` first, and no event is missed."""

    entered: tuple[Selector, ...] = ()
    left: tuple[Selector, ...] = ()


@dataclass(eq=False, slots=True)
class _CoverNode:
    selector: Selector
    count: int = 1
    parent: "_CoverNode | None" = None
    children: "dict[_CoverNode, None]" = field(default_factory=dict)

    def adopt(self, child: "_CoverNode") -> None:
        child.parent = self
        self.children[child] = None


class Cover:
    """A multiset of selectors. Iterating gives a small subset that matches the same events."""

    def __init__(self, selectors: Iterable[Selector] = ()) -> None:
        self._members: dict[Selector, _CoverNode] = {}
        self._roots = _CoverRoots()
        for selector in selectors:
            self.add(selector)

    def __iter__(self) -> Iterator[Selector]:
        return iter(self._roots)

    def __len__(self) -> int:
        """The size of the subset."""
        return len(self._roots)

    def add(self, selector: Selector) -> CoverChange:
        if member := self._members.get(selector):
            member.count += 1
            return CoverChange()
        member = self._members[selector] = _CoverNode(selector)
        return self._place([member])

    def remove(self, selector: Selector) -> CoverChange:
        """Raises `KeyError` if `selector` is no member."""
        member = self._members[selector]
        member.count -= 1
        if member.count:
            return CoverChange()
        forget(self._members, selector)
        orphans = _pair_up(list(member.children))
        if member.parent:
            forget(member.parent.children, member)
            for orphan in orphans:
                member.parent.adopt(orphan)
            return CoverChange()
        self._roots.remove(selector)
        entered, left = self._place(orphans)
        return CoverChange(entered, (selector, *left))

    def widening(self, selector: Selector) -> float:
        """0.0 if the subset covers `selector`, or else a guess in (0, 1] at the share outside."""
        if selector in self._members or self._roots.coverer_of(selector):
            return 0.0
        outside = 1.0
        for root in self._roots.nearest(selector, _NEIGHBOURS):
            outside *= 1.0 - _share_inside(selector, root)
        return max(outside, _MIN_WIDENING)

    def _place(self, members: list[_CoverNode]) -> CoverChange:
        """Put each node under a root, or make it a root. Only the net change is reported."""
        entered: dict[Selector, None] = {}
        left = []
        for member in members:
            if coverer := self._roots.coverer_of(member.selector):
                self._members[coverer].adopt(member)
                continue
            for covered in self._roots.covered_by(member.selector):
                self._roots.remove(covered)
                member.adopt(self._members[covered])
                if covered in entered:
                    del entered[covered]
                else:
                    left.append(covered)
            member.parent = None
            self._roots.add(member.selector)
            entered[member.selector] = None
        return CoverChange(tuple(entered), tuple(left))


class Uncovered:
    """Replaces a `Cover` in experiments that measure what covering saves. It keeps every filter."""

    def __init__(self) -> None:
        self._counts: Counter[Selector] = Counter()

    def __iter__(self) -> Iterator[Selector]:
        return iter(self._counts)

    def add(self, selector: Selector) -> CoverChange:
        self._counts[selector] += 1
        return CoverChange(entered=(selector,)) if self._counts[selector] == 1 else CoverChange()

    def remove(self, selector: Selector) -> CoverChange:
        self._counts -= Counter([selector])
        return CoverChange() if selector in self._counts else CoverChange(left=(selector,))

    def widening(self, selector: Selector) -> float:
        return 1.0


def _pair_up(siblings: list[_CoverNode]) -> list[_CoverNode]:
    """Put each node under its neighbour, where that covers it, and return the nodes left on top.

    This is a pairing heap's trick. Without it, removing nested thresholds from the widest down
    would move all the others every time.
    """
    tops: list[_CoverNode] = []
    while len(siblings) >= 2:
        one, other = siblings.pop(), siblings.pop()
        if one.selector.covers(other.selector):
            one.adopt(other)
            tops.append(one)
        elif other.selector.covers(one.selector):
            other.adopt(one)
            tops.append(other)
        else:
            tops += one, other
    return siblings + tops[::-1]


class _CoverRoots:
    """A set of selectors that says in bounded time how a newcomer relates to them.

    Comparing with every root would make a cover quadratic, so two structures propose a few. A root
    that covers the newcomer must match any one event of the newcomer, and a trie finds the roots
    that do. The roots that the newcomer covers or overlaps are mostly its neighbours in sorted
    order.
    """

    def __init__(self) -> None:
        self._trie: SelectorTrie[Selector] = SelectorTrie()
        self._sorted: list[Selector] = []
        self._ranks: list[_Rank] = []

    def __iter__(self) -> Iterator[Selector]:
        return iter(tuple(self._sorted))

    def __len__(self) -> int:
        return len(self._sorted)

    def add(self, selector: Selector) -> None:
        place = self._place_of(selector)
        self._sorted.insert(place, selector)
        self._ranks.insert(place, _rank(selector))
        self._trie.add(selector, selector)

    def remove(self, selector: Selector) -> None:
        place = self._place_of(selector)
        del self._sorted[place], self._ranks[place]
        self._trie.remove(selector, selector)

    def coverer_of(self, selector: Selector) -> Selector | None:
        """A member that covers `selector`, if one is found."""
        corner = selector.effective_filter.corner
        if corner is None:  # it matches nothing, so any member will do
            return self._sorted[0] if self._sorted else None
        # Read as a subject, a pattern matches the patterns that cover it.
        tried = set()
        for member in self._trie.candidates(selector.pattern.text, corner):
            if member.covers(selector):
                return member
            tried.add(member)  # one that comes up twice counts once
            if len(tried) == _MAX_MISSES:
                break
        return None

    def covered_by(self, selector: Selector) -> list[Selector]:
        """Members that `selector` covers. The search goes on for as long as it finds some."""
        covered = []
        place = self._place_of(selector)
        for places in (range(place, len(self._sorted)), reversed(range(place))):
            misses = 0
            for member in map(self._sorted.__getitem__, places):
                if selector.covers(member):
                    covered.append(member)
                elif (misses := misses + 1) >= _MAX_MISSES + len(covered):
                    break
        return covered

    def nearest(self, selector: Selector, each_way: int) -> list[Selector]:
        """The members on either side of the place where `selector` would be."""
        place = self._place_of(selector)
        return self._sorted[max(0, place - each_way) : place + each_way]

    def _place_of(self, selector: Selector) -> int:
        return bisect_left(self._ranks, _rank(selector))


def _rank(selector: Selector) -> _Rank:
    pattern = selector.pattern
    return pattern.tokens, selector.effective_filter.sort_key, pattern.text, selector.where or ""


def _share_inside(inner: Selector, outer: Selector) -> float:
    """Estimate the fraction of the events of `inner` that match `outer`. It only guides placement.

    With no events to go by, this takes attributes to be independent, numbers to be spread evenly,
    and the values of a list to be equally likely. What it cannot measure counts as a half.
    """
    regions, total = inner.effective_filter.regions, 0.0
    for region in regions:
        best = 0.0
        for around in outer.effective_filter.regions:
            if region.may_overlap(around):
                best = max(best, _region_share(region, around))
        total += best
    if not total or not outer.pattern.overlaps(inner.pattern):
        return 0.0
    return total / len(regions) * (1.0 if outer.pattern.covers(inner.pattern) else _UNKNOWN_SHARE)


def _region_share(inner: Region, outer: Region) -> float:
    share = _UNKNOWN_SHARE ** len(outer.conditions - inner.conditions)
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
        return _UNKNOWN_SHARE
    # An open range is taken to end at twice the largest number in sight.
    sizes = (abs(_number(edge, _MAX_FINITE)) for piece in values + shared for edge in piece)
    horizon = 2 * max((size for size in sizes if 0 < size < _MAX_FINITE), default=1.0)
    whole = _length(values, horizon)
    return min(1.0, _length(shared, horizon) / whole) if whole else _UNKNOWN_SHARE


def _length(numbers: Ranges, horizon: float) -> float:
    return sum(_number(end, horizon) - _number(start, horizon) for start, end in numbers)


def _number(edge: Point, horizon: float) -> float:
    kind, value = edge[:2]
    return float(max(-horizon, min(value, horizon))) if kind == ValueKind.NUMBER else horizon
