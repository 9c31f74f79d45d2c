"""Subject patterns, and their algebra as sets of publishable subjects."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from itertools import takewhile, zip_longest
from operator import eq, methodcaller
from typing import Self

from .subjects import MAX_LENGTH, MAX_TOKENS, ONE, REST, check_pattern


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
