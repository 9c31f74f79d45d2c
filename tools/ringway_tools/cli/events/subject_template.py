"""A subject with `{name}` placeholders, to be filled from each event's attributes."""

import functools
import itertools
import json
import re
from collections.abc import Iterator, Sequence
from typing import Any

from ringway import BadInput, BadSubject
from ringway.content import check_subject

_PLACEHOLDER = re.compile(r"\{([^{}]+)\}")
_MAX_SUBJECTS = 4096  # that are remembered, by the values that fill them


def field_of(attributes: dict[str, Any], name: str) -> Any:
    """The attribute with that name, else the one at that path, as in `at.depth`, else None."""
    value: Any = attributes
    for part in [name] if name in attributes else name.split("."):
        value = value.get(part) if isinstance(value, dict) else None
    return value


class SubjectTemplate:
    """Gives each event its subject, and the one pattern that covers all those subjects."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._names = _PLACEHOLDER.findall(text)
        self._format = _PLACEHOLDER.sub("{}", text)
        self._remembered_subject = functools.lru_cache(_MAX_SUBJECTS)(self._subject)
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
            return itertools.repeat(self._text, len(events))
        columns = [
            list(map(field_of if "." in name else dict.get, events, itertools.repeat(name)))
            for name in self._names
        ]
        is_text = set(map(type, itertools.chain(*columns))) == {str}
        return map(self._remembered_subject if is_text else self._subject, *columns)

    def _subject(self, *values: object) -> str:
        subject = self._format.format(*map(self._token, self._names, values))
        check_subject(subject)
        return subject

    def _token(self, name: str, value: object) -> str:
        if value is None or isinstance(value, dict | list):
            raise BadInput(f"the subject needs {name!r}, but the event has no such text or number")
        token = value if isinstance(value, str) else json.dumps(value)
        # A dot would add a token, and subscribers' wildcards would silently stop matching.
        if "." in token and self._format != "{}":
            raise BadInput(f"{name!r} is {token[:40]!r}, but a subject's token cannot have a dot")
        return token
