"""Retained events: the last of each subject, kept in a built-in bucket.

An event is stored before it goes live. A subscriber attaches to publishers first, and reads second,
so that it has each event one way or both. It then drops the live ones that it has already read, or
that what it read has replaced.
"""

from ringway.retained.declaration import RETAINED_SERVICE

__all__ = [
    "RETAINED_SERVICE",
]
