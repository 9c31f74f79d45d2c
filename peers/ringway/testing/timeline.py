"""Moments and spans of time, in one total order that all the checkers share."""

import contextlib
import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

import trio

from ringway_overlay.identity import Id

_steps = itertools.count()


class Moment(NamedTuple):
    time: float
    step: int = 0  # much can happen in one virtual instant


NEVER = Moment(math.inf)


def now() -> Moment:
    return Moment(trio.current_time(), next(_steps))


@dataclass(eq=False, kw_only=True)
class Span:
    began: Moment = field(default_factory=now)
    ended: Moment = NEVER

    def overlaps(self, other: "Span") -> bool:
        return self.began < other.ended and other.began < self.ended


@dataclass(eq=False)
class Outage(Span):
    """A span in which the peers in `cut_off` may be out of touch with the others."""

    cut_off: frozenset[Id]

    def separates(self, one: Id, other: Id) -> bool:
        return (one in self.cut_off) != (other in self.cut_off)


S = TypeVar("S", bound=Span)


@contextlib.contextmanager
def during(span: S, spans: list[S]) -> Iterator[None]:
    """Add a span to a list, and end it with the block."""
    spans.append(span)
    try:
        yield
    finally:
        span.ended = now()
