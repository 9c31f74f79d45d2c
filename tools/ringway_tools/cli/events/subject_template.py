"""A subject with `{name}` placeholders, to be filled from each event's attributes."""

import itertools
import json
import re
from collections.abc import Iterator, Sequence
from typing import Any

from ringway import BadInput, BadSubject
from ringway.content import check_subject

_PLACEHOLDER = re.compile(r"\{([^{}]+)\}")


def field_of(attributes: dict[str, Any], name: str) -> Any:
    """The attribute with that name, else the one at that path, as in `at.depth`, else None."""
    if name in attributes:
        return attributes[name]
    value: Any = attributes
    for part in name.split("."):
        value = value.get(part) if isinstance(value, dict) else None
    return value


class SubjectTemplate:
    """Gives each event its subject, and the one pattern that covers all those subjects."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._names = _PLACEHOLDER.findall(text)
        self._format = _PLACEHOLDER.sub("{}", text)
        sample = _PLACEHOLDER.sub("_", text)
        if "{" in sample or "}" in sample:
            raise BadInput(
                f"the subject {text!r} has a stray brace: a placeholder is like {{name}}"
            )
        try:
            check_subject(sample)
        except BadSubject as error:
            raise BadSubject(str(error).replace(sample, text, 1)) from None

    @property
    def pattern(self) -> str:
        """One that matches every subject which this can be filled to."""
        if _PLACEHOLDER.fullmatch(self._text):
            return ">"
        tokens = self._format.split(".")
        return ".".join("*" if "{}" in token else token for token in tokens)

    def fill(self, attributes: dict[str, Any]) -> str:
        return next(self.fill_all([attributes]))

    def fill_all(self, events: Sequence[dict[str, Any]]) -> Iterator[str]:
        """Each event's subject. An error is raised in its event's turn."""
        if not self._names:
            yield from itertools.repeat(self._text, len(events))
            return
        columns = [map(self._token, events, itertools.repeat(name)) for name in self._names]
        for subject in map(self._format.format, *columns):
            check_subject(subject)
            yield subject

    def _token(self, attributes: dict[str, Any], name: str) -> str:
        value = field_of(attributes, name)
        if type(value) is str and "." not in value:
            return value
        if value is None or isinstance(value, dict | list):
            raise BadInput(f"the subject needs {name!r}, but the event has no such text or number")
        token = value if isinstance(value, str) else json.dumps(value)
        # A dot would add a token, and subscribers' wildcards would silently stop matching.
        if "." in token and self._format != "{}":
            raise BadInput(f"{name!r} is {token[:40]!r}, but a subject's token cannot have a dot")
        return token
