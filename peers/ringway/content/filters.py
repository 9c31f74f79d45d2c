"""A filter: its text, its tree, and what is built from the tree."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

from .errors import BadFilter
from .evaluation import Attributes, Condition, compile_condition
from .parser import parse
from .regions import Region, region_of
from .syntax import Expression


@dataclass(frozen=True)
class Filter:
    """A condition on an event's attributes. Two filters are equal if their texts are."""

    text: str
    tree: Expression = field(compare=False, repr=False)
    _condition: Condition = field(compare=False, repr=False)

    @classmethod
    def parse(cls, text: str) -> Self:
        """Raises `BadFilter` if `text` is no filter. Whitespace around it is dropped."""
        if not isinstance(text, str):
            raise BadFilter(f"a filter must be a str, not {type(text).__name__}", "", 0)
        tree = parse(text)
        return cls(text.strip(), tree, compile_condition(tree))

    def matches(self, attributes: Attributes) -> bool:
        """Whether the filter is TRUE of `attributes`. It never raises, whatever they hold."""
        return self._condition(attributes) is True

    @cached_property
    def region(self) -> Region:
        """Bounds on the attributes of every event that matches."""
        return region_of(self.tree)

    def __str__(self) -> str:
        return self.text

    def __reduce__(self) -> tuple[object, ...]:
        return self.parse, (self.text,)
