"""A filter: its text, its tree, and what is built from the tree."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Self, TypeAlias

from ringway.content.errors import BadFilter

from .effort import Effort, effort_of
from .evaluation import Attributes, Condition, compile_condition
from .parser import parse
from .ranges import Range, is_single
from .regions import Region, regions_of
from .syntax import And, Expression, Key, path_order

SortKey: TypeAlias = tuple[tuple[bool, tuple[tuple[bool, Key], ...], Range], ...]

_MAX_COVER_COMPARISONS = 16_384  # of ranges; past this, `covers` compares only conjuncts


@dataclass(frozen=True)
class Filter:
    """A condition on an event's attributes. Two filters are equal if their texts are."""

    text: str
    tree: Expression = field(compare=False, repr=False)
    condition: Condition = field(compare=False, repr=False)

    @classmethod
    def parse(cls, text: str) -> Self:
        """Raises `BadFilter` if `text` is no filter. Whitespace around it is dropped."""
        if not isinstance(text, str):
            raise BadFilter(f"a filter must be a str, not {type(text).__name__}", "", 0)
        tree = parse(text)
        return cls(text.strip(), tree, compile_condition(tree))

    def matches(self, attributes: Attributes) -> bool:
        """Whether the filter is TRUE of `attributes`. It never raises, whatever they hold."""
        return self.condition(attributes) is True

    def covers(self, other: "Filter") -> bool:
        """True only if this matches all that `other` does."""
        if len(self.regions) > 1 and len(self.regions) * other.size > _MAX_COVER_COMPARISONS:
            return self._conjuncts <= other._conjuncts
        for inner in other.regions:
            for outer in self.regions:
                if outer.covers(inner):
                    break
            else:
                # An OR that both have may be multiplied out in only one.
                return self._conjuncts <= other._conjuncts
        return True

    def may_overlap(self, other: "Filter") -> bool:
        """False only if nothing matches both."""
        return any(ours.may_overlap(theirs) for ours in self.regions for theirs in other.regions)

    @cached_property
    def regions(self) -> tuple[Region, ...]:
        """Together they hold the events that match, and no others."""
        return regions_of(self.tree)

    @cached_property
    def size(self) -> int:
        """The number of regions, plus the number of ranges in them."""
        return sum(1 + sum(map(len, region.bounds.values())) for region in self.regions)

    @cached_property
    def effort(self) -> Effort:
        return effort_of(self.tree)

    @cached_property
    def corner(self) -> Attributes | None:
        """Attributes within the bounds of a region, or None if nothing matches."""
        return self.regions[0].corner() if self.regions else None

    @cached_property
    def sort_key(self) -> SortKey:
        """A key that sorts similar filters together: by their equalities, then their ranges."""
        bounds = self.regions[0].bounds.items() if self.regions else ()
        firsts = ((path_order(path), values[0]) for path, values in bounds)
        return tuple(sorted((not is_single(first), path, first) for path, first in firsts))

    @cached_property
    def _conjuncts(self) -> frozenset[Expression]:
        return frozenset(self.tree.operands if isinstance(self.tree, And) else [self.tree])

    def __str__(self) -> str:
        return self.text

    def __reduce__(self) -> tuple[object, ...]:
        return self.parse, (self.text,)
