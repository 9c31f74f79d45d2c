"""Subjects and subject patterns, which are spelled as in NATS.

Both obey the same rules but for wildcards, so every subject is also the pattern for itself. A
pattern stands for a set of subjects, and covering, overlap and intersection are exact on those
sets.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import lru_cache, partial
from itertools import takewhile, zip_longest
from operator import eq, methodcaller
from typing import Self

from .errors import BadSubject, brief

MAX_LENGTH = 256  # characters of a subject or a pattern
MAX_TOKENS = 32  # the parts between its dots

ONE = "*"
REST = ">"

_FROM_MQTT = {"+": ONE, "#": REST}

# Whitespace, controls, surrogates, and the marks that hide or reorder text. They are listed, as
# `str.isprintable` changes with Python's version and all peers must agree on what is a subject.
_FORBIDDEN = re.compile(
    r"[\s\x00-\x1f\x7f-\x9f\ud800-\udfff\u200b\u200e\u200f\u202a-\u202e\u2066-\u2069\ufeff]"
)


@dataclass(frozen=True, slots=True)
class Pattern:
    """A set of subjects: `*` is any one token, and a final `>` is one or more."""

    text: str
    tokens: tuple[str, ...] = field(compare=False, repr=False)
    # Whether a subject, which must have passed `check_subject`, is in this set.
    matches: Callable[[str], bool] = field(compare=False, repr=False)

    @classmethod
    def parse(cls, text: str) -> Self:
        """Raises `BadSubject` if `text` is no pattern."""
        check_pattern(text)
        tokens = text.split(".")
        if tokens[-1] == REST and (len(tokens) == MAX_TOKENS or len(f"{text}.x") > MAX_LENGTH):
            tokens[-1] = ONE  # no subject has room for a second token here
        return cls(text, tuple(tokens), _compile(tokens))

    @property
    def head(self) -> str | None:
        """The first token, or None if it is a wildcard."""
        first = self.tokens[0]
        return None if first in (ONE, REST) else first

    @property
    def prefix(self) -> str:
        """The text that all its subjects start with."""
        literal = list(takewhile(lambda token: token not in (ONE, REST), self.tokens))
        return self.text if len(literal) == len(self.tokens) else ".".join([*literal, ""])

    def covers(self, other: "Pattern") -> bool:
        """Whether every subject that matches `other` matches this."""
        return self.tokens == other.tokens or _meet(self.tokens, other.tokens) == other.tokens

    def overlaps(self, other: "Pattern") -> bool:
        """Whether some subject matches both."""
        return self.tokens == other.tokens or _meet(self.tokens, other.tokens) is not None

    def intersection(self, other: "Pattern") -> "Pattern | None":
        """The pattern for the subjects that match both, or None if there are none."""
        tokens = _meet(self.tokens, other.tokens)
        return None if tokens is None else Pattern.parse(".".join(tokens))

    def __str__(self) -> str:
        return self.text

    def __reduce__(self) -> tuple[object, ...]:
        return self.parse, (self.text,)


def check_subject(subject: str) -> None:
    """Raise `BadSubject` unless an event can be published on `subject`."""
    if type(subject) is not str:
        _require_text("subject", subject)
    _check_subject(subject)


def check_name(name: str) -> str:
    """Check the name of a service or a mailbox, and return it as a plain `str`.

    A name is spelled like a subject, so that a right can have a pattern of names.
    """
    _require_text("name", name)
    if fault := _exact_fault(name, "only a right can have a pattern of names"):
        raise BadSubject(f"the name '{brief(name)}' {fault}")
    return str.__str__(name)


def check_pattern(pattern: str) -> None:
    """Raise `BadSubject` unless `pattern` is well formed."""
    _require_text("pattern", pattern)
    if fault := _size_fault(pattern) or _wildcard_fault(pattern) or _spelling_fault(pattern):
        raise BadSubject(f"the pattern '{brief(pattern)}' {fault}")


@lru_cache(maxsize=4096)
def _check_subject(subject: str) -> None:
    if fault := _exact_fault(subject, "an event is published on one exact subject"):
        raise BadSubject(f"the subject '{brief(subject)}' {fault}")


def _require_text(noun: str, value: object) -> None:
    if not isinstance(value, str):
        raise BadSubject(f"a {noun} must be a str, not {type(value).__name__}")


def _size_fault(text: str) -> str | None:
    if not text:
        return "is empty"
    if len(text) > MAX_LENGTH:
        return f"is longer than {MAX_LENGTH} characters"
    if text.count(".") >= MAX_TOKENS:
        return f"has more than {MAX_TOKENS} tokens"
    return None


def _spelling_fault(text: str) -> str | None:
    if found := _FORBIDDEN.search(text):
        kind = "whitespace" if found[0].isspace() else "an unprintable character"
        return f"contains {kind} (U+{ord(found[0]):04X})"
    if "" in text.split("."):
        return "has an empty token: a dot must stand between two tokens"
    return None


def _exact_fault(text: str, why_exact: str) -> str | None:
    if fault := _size_fault(text):
        return fault
    if ONE in text or REST in text or _has_mqtt_wildcard(text):
        return f"contains a wildcard, but {why_exact}"
    return _spelling_fault(text)


def _wildcard_fault(pattern: str) -> str | None:
    if _has_mqtt_wildcard(pattern):
        translation = ".".join(_FROM_MQTT.get(level, level) for level in _levels(pattern))
        return f"is in MQTT's style; write '{brief(translation, MAX_LENGTH)}'"
    tokens = pattern.split(".")
    for token in tokens:
        if token not in (ONE, REST) and (ONE in token or REST in token):
            stem = brief(token.replace(ONE, "").replace(REST, "").strip("/")) or "a"
            return (
                f"has a wildcard inside the token '{brief(token)}'; a wildcard is a whole token, "
                f"as in '{stem}.*' (one more token) or '{stem}.>' (one or more)"
            )
    if REST in tokens[:-1]:
        return "goes on after '>', which stands for all the rest; '*' stands for one token"
    return None


def _has_mqtt_wildcard(text: str) -> bool:
    return ("+" in text or "#" in text) and any(level in _FROM_MQTT for level in _levels(text))


def _levels(text: str) -> list[str]:
    return re.findall(r"[^./]+", text)


def _meet(ours: tuple[str, ...], theirs: tuple[str, ...]) -> tuple[str, ...] | None:
    """The tokens of the intersection: at each place, the narrower of the two."""
    shared: list[str] = []
    for place, (our, their) in enumerate(zip_longest(ours, theirs)):
        if our is None or their is None:
            return None
        if REST in (our, their):
            shared += theirs[place:] if our == REST else ours[place:]
            break
        if our != their and ONE not in (our, their):
            return None
        shared.append(their if our == ONE else our)
    # A wildcard is as long as the shortest token, so this is the length of the shortest subject.
    return tuple(shared) if len(".".join(shared)) <= MAX_LENGTH else None


def _compile(tokens: list[str]) -> Callable[[str], bool]:
    text = ".".join(tokens)
    if ONE in tokens:
        wildcards = {ONE: "[^.]+", REST: ".+"}
        regex = re.compile(r"\.".join(wildcards.get(token) or re.escape(token) for token in tokens))
        return lambda subject: regex.fullmatch(subject) is not None
    if REST in tokens:
        return methodcaller("startswith", text.removesuffix(REST))
    return partial(eq, text)
