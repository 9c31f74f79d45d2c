"""Subjects, patterns and filters: the language that says which events someone means.

A filter's text goes through `lexer` and `parser` to the immutable tree of `syntax`. From that
tree, `evaluation` builds closures that test an event, and `analysis` works out the `regions` in
which matching events lie. Covering and overlap compare regions. A `sieve` files selectors by their
regions, and both `index` and `cover` are built on one. A `grid` spares the index most of a run.

Nothing here does input or output, and all text may come from a stranger.
"""

from .errors import BadFilter, BadSubject
from .language.effort import Effort
from .language.filters import Filter
from .matching.cover import Cover, CoverChange, Uncovered
from .matching.index import Index
from .selectors import Selector
from .subjects import Pattern, check_name, check_subject

__all__ = [
    "BadFilter",
    "BadSubject",
    "Cover",
    "CoverChange",
    "Effort",
    "Filter",
    "Index",
    "Pattern",
    "Selector",
    "Uncovered",
    "check_name",
    "check_subject",
]
