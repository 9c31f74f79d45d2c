"""Subjects, patterns and filters: the language that says which events someone means.

    subjects     the names of events, and patterns of names
    language/    filters: conditions on an event's attributes, in a subset of SQL
    selectors    a pattern with an optional filter
    matching/    many selectors at once: which of them match an event, and which cover the others

Nothing here does input or output, and all text may come from an untrusted peer.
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
