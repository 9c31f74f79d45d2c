"""Sums up many selectors by the few that cover them all.

The members form a forest, in which each lies under one that covers it. The roots are the summary.
Covering is transitive, so a root that is covered in its turn takes its whole tree along, and only
the members directly under a removed one need a new place.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from .frontier import Frontier
from .selectors import Selector
from .shares import share_inside
from .tables import forget

_NEIGHBOURS = 2  # on each side: the roots against which widening is estimated
_LEAST_WIDENING = 1e-6  # zero is kept for what is known to be covered


class Change(NamedTuple):
    """What joined and what left a cover's subset. Apply `entered` first, and there is no gap."""

    entered: tuple[Selector, ...] = ()
    left: tuple[Selector, ...] = ()


@dataclass(eq=False, slots=True)
class _Member:
    selector: Selector
    count: int = 1
    parent: "_Member | None" = None
    children: "dict[_Member, None]" = field(default_factory=dict)

    def adopt(self, child: "_Member") -> None:
        child.parent = self
        self.children[child] = None


class Cover:
    """A multiset of selectors. Iterating gives a small subset that matches the same events."""

    def __init__(self, selectors: Iterable[Selector] = ()) -> None:
        self._members: dict[Selector, _Member] = {}
        self._roots = Frontier()
        for selector in selectors:
            self.add(selector)

    def __iter__(self) -> Iterator[Selector]:
        return iter(self._roots)

    def __len__(self) -> int:
        """The size of the subset."""
        return len(self._roots)

    def add(self, selector: Selector) -> Change:
        if member := self._members.get(selector):
            member.count += 1
            return Change()
        member = self._members[selector] = _Member(selector)
        return self._place([member])

    def remove(self, selector: Selector) -> Change:
        """Raises `KeyError` if `selector` is no member."""
        member = self._members[selector]
        member.count -= 1
        if member.count:
            return Change()
        forget(self._members, selector)
        orphans = _pair_up(list(member.children))
        if member.parent:
            forget(member.parent.children, member)
            for orphan in orphans:
                member.parent.adopt(orphan)
            return Change()
        self._roots.remove(selector)
        entered, left = self._place(orphans)
        return Change(entered, (selector, *left))

    def widening(self, selector: Selector) -> float:
        """0.0 if the subset covers `selector`, or else a guess in (0, 1] at the share outside."""
        if selector in self._members or self._roots.coverer_of(selector):
            return 0.0
        outside = 1.0
        for root in self._roots.nearest(selector, _NEIGHBOURS):
            outside *= 1.0 - share_inside(selector, root)
        return max(outside, _LEAST_WIDENING)

    def _place(self, members: list[_Member]) -> Change:
        """Puts each under a root, or makes it one. A root that comes and goes is not reported."""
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
        return Change(tuple(entered), tuple(left))


class Uncovered:
    """Stands in for a `Cover`, to measure what covering is worth: it keeps every filter."""

    def __init__(self) -> None:
        self._counts: Counter[Selector] = Counter()

    def __iter__(self) -> Iterator[Selector]:
        return iter(self._counts)

    def add(self, selector: Selector) -> Change:
        self._counts[selector] += 1
        return Change(entered=(selector,)) if self._counts[selector] == 1 else Change()

    def remove(self, selector: Selector) -> Change:
        self._counts -= Counter([selector])
        return Change() if selector in self._counts else Change(left=(selector,))

    def widening(self, selector: Selector) -> float:
        return 1.0


def _pair_up(siblings: list[_Member]) -> list[_Member]:
    """Puts each under the one beside it, where that covers it, and returns those left on top.

    This is a pairing heap's trick. Without it, removing nested thresholds from the widest down
    would move all the others every time.
    """
    tops: list[_Member] = []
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
