"""Subjects, patterns and filters: the language that says which events someone means.

A filter's text goes through `lexer` and `parser` to the immutable tree of `syntax`. From that
tree, `evaluation` builds closures that test an event, and `analysis` works out the `regions` in
which matching events lie. Covering and overlap compare regions. A `sieve` files selectors by their
regions, and both `index` and `cover` are built on one. A `grid` spares the index most of a run.

Nothing here does input or output, and all text may come from a stranger.
"""

from .cover import Change, Cover, Uncovered
from .effort import Effort
from .errors import BadFilter, BadSubject
from .filters import Filter
from .index import Index
from .patterns import Pattern
from .selectors import Selector
from .subjects import check_name, check_subject

__all__ = [
    "BadFilter",
    "BadSubject",
    "Change",
    "Cover",
    "Effort",
    "Filter",
    "Index",
    "Pattern",
    "Selector",
    "Uncovered",
    "check_name",
    "check_subject",
]
