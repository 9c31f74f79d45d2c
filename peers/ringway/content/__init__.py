"""Subjects, patterns and filters: the language that says which events someone means.

A filter's text goes through `lexer` and `parser` to the immutable tree of `syntax`. From that
tree, `evaluation` builds closures that test an event, and `regions` works out where matching
events can lie. Nothing here does input or output, and all text may come from a stranger.
"""

from .errors import BadFilter, BadSubject
from .filters import Filter
from .patterns import Pattern
from .selectors import Selector
from .subjects import check_subject

__all__ = ["BadFilter", "BadSubject", "Filter", "Pattern", "Selector", "check_subject"]
