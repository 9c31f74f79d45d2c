"""The errors for a bad subject, pattern or filter, and how they quote the user's text.

Quoted text is short, and has no character that a terminal would obey.
"""

import unicodedata

from ringway_overlay.errors import BadInput

_EXCERPT_WIDTH = 68  # characters of a long line; with indent and ellipses, it fits in 80 columns
_INDENT = "  "


class BadSubject(BadInput):
    """A subject or a subject pattern that breaks the rules."""


class BadFilter(BadInput):
    """A filter that does not parse. `position` is the offset of the fault in `text`, from 0."""

    def __init__(self, reason: str, text: str, position: int) -> None:
        super().__init__(reason, text, position)
        self.reason = reason
        self.text = text
        self.position = position

    def __str__(self) -> str:
        if not self.text.strip():
            return self.reason
        return f"{self.reason}\n{point_at(self.text, self.position)}"


def brief(text: str, limit: int = 60) -> str:
    """The start of `text`, with unprintable characters escaped."""
    return _harmless(text[:limit]) + ("..." if len(text) > limit else "")


def point_at(text: str, position: int) -> str:
    """The line of `text` that holds `position`, and below it a caret under that place."""
    line_start = text.rfind("\n", 0, position) + 1
    line = text[line_start:].partition("\n")[0].removesuffix("\r")
    column = position - line_start

    start = max(0, min(column - _EXCERPT_WIDTH // 2, len(line) - _EXCERPT_WIDTH))
    end = start + _EXCERPT_WIDTH
    before = ("..." if start else "") + _harmless(line[start:column])
    after = _harmless(line[column:end]) + ("..." if end < len(line) else "")
    padding = " " * sum(map(_columns, before))
    return f"{_INDENT}{before}{after}\n{_INDENT}{padding}^"


def _harmless(text: str) -> str:
    # A tab becomes a space, as its width depends on what else is printed on the line.
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text.replace("\t", " "))


def _columns(character: str) -> int:
    if unicodedata.category(character) in ("Mn", "Me"):  # marks that sit on another character
        return 0
    return 2 if unicodedata.east_asian_width(character) in ("W", "F") else 1
