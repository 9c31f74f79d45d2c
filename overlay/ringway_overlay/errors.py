"""The errors that every layer shares."""

import copy
from typing import TypeVar


class Error(Exception):
    """The base of everything that Ringway raises."""


class BadInput(Error, ValueError):
    """A value, file or setting that cannot be used as it is."""


class TooLarge(BadInput):
    """Input past a documented limit."""


class Malformed(BadInput):
    """Bytes from outside that do not follow their format."""


class Denied(Error):
    """A capability is invalid, has expired, or lacks the right that is needed."""


class Unavailable(Error):
    """The peers that are needed did not answer in time."""


class OutcomeUnknown(Unavailable):
    """A request was sent, and no reply came: it may have taken effect, or may yet."""


E = TypeVar("E", bound=Error)


def afresh(kept: E) -> E:
    """A copy to raise. The error itself would hold on to the frames of everyone who caught it."""
    return copy.copy(kept)
