"""A pattern with an optional filter: what a subscription, an advertisement or a right selects."""

import re
from dataclasses import dataclass
from functools import lru_cache
from weakref import WeakValueDictionary

from .errors import BadFilter
from .language.effort import Effort
from .language.evaluation import Attributes
from .language.filters import Filter
from .subjects import Pattern

_SCOPE_START = re.compile(r"\s*(?P<pattern>\S+)\s+where\b", re.IGNORECASE)
_ALWAYS = Filter.parse("TRUE")
_MAX_QUICK_COMPARISONS = 64  # of ranges, in `quickly_may_overlap`


@dataclass(frozen=True, slots=True, weakref_slot=True)
class Selector:
    """The events whose subject matches `pattern`, and whose attributes match `filter`, if any."""

    pattern: Pattern
    filter: Filter | None = None

    @staticmethod
    def parse(pattern: str, where: str | None = None) -> "Selector":
        """Raises `BadSubject` for a wrong pattern, and `BadFilter` for a wrong filter."""
        if not isinstance(pattern, str) or not isinstance(where, str | None):
            return _parse(pattern, where)  # refuses them, where a cache could fail to hash them
        return (_parse_long if len(where or "") > _MAX_SHORT_FILTER else _parse_short)(
            pattern, where
        )

    @staticmethod
    def parse_scope(scope: str) -> "Selector":
        """Parse `PATTERN` or `PATTERN where FILTER`. A `BadFilter` points into the whole scope."""
        found = _SCOPE_START.match(scope)
        if found is None:
            return Selector.parse(scope.strip())
        try:
            return Selector.parse(found["pattern"], scope[found.end() :])
        except BadFilter as error:
            raise BadFilter(error.reason, scope, found.end() + error.position) from None

    @property
    def where(self) -> str | None:
        """The text of the filter, if there is one."""
        return None if self.filter is None else self.filter.text

    @property
    def effective_filter(self) -> Filter:
        """The filter, or `TRUE` if there is none."""
        return self.filter or _ALWAYS

    @property
    def effort(self) -> Effort:
        return self.effective_filter.effort

    def matches(self, subject: str, attributes: Attributes) -> bool:
        return self.pattern.matches(subject) and (
            self.filter is None or self.filter.condition(attributes) is True
        )

    def covers(self, other: "Selector") -> bool:
        """True only if every event that matches `other` matches this.

        It is exact on conjunctions of ranges, equalities, `IN` lists and `LIKE` prefixes.
        Elsewhere, False can also mean "unsure".
        """
        theirs = other.effective_filter
        return self.effective_filter.covers(theirs) and (
            self.pattern.covers(other.pattern) or not theirs.regions
        )

    def may_overlap(self, other: "Selector") -> bool:
        """False only if no event can match both.

        It is exact wherever `covers` is. Elsewhere, True can also mean "unsure".
        """
        ours, theirs = self.effective_filter, other.effective_filter
        return self.pattern.overlaps(other.pattern) and ours.may_overlap(theirs)

    def quickly_may_overlap(self, other: "Selector") -> bool:
        """`may_overlap` in bounded time: where both filters are large, only the patterns count."""
        if not self.pattern.overlaps(other.pattern):
            return False
        ours, theirs = self.effective_filter, other.effective_filter
        comparisons = min(ours.size * len(theirs.regions), theirs.size * len(ours.regions))
        return comparisons > _MAX_QUICK_COMPARISONS or ours.may_overlap(theirs)

    def __str__(self) -> str:
        return str(self.pattern) if self.filter is None else f"{self.pattern} where {self.filter}"


def _parse(pattern: str, where: str | None) -> Selector:
    return Selector(Pattern.parse(pattern), None if where is None else Filter.parse(where))


def _shared(pattern: str, where: str | None) -> Selector:
    """Intern selectors, so that all holders of the same text share one object."""
    selector = _in_use.get((pattern, where)) or _parse(pattern, where)
    return _in_use.setdefault((pattern, where), selector)


_in_use: WeakValueDictionary[tuple[str, str | None], Selector] = WeakValueDictionary()

# A compiled filter can take a few hundred bytes a character, so few long ones are kept.
_MAX_SHORT_FILTER = 256  # characters
_parse_short = lru_cache(maxsize=1024)(_shared)
_parse_long = lru_cache(maxsize=8)(_shared)
