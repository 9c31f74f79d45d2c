"""What is raised for a subject, pattern or filter that cannot be used."""

from ringway_overlay.errors import BadInput

from .display import point_at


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
