"""An upper bound on the cost of testing one event against a filter, for charging to clients."""

from collections.abc import Iterable
from typing import NamedTuple, Self, assert_never

from .like import LikePattern
from .syntax import (
    And,
    Arithmetic,
    Attribute,
    Between,
    Comparison,
    Expression,
    In,
    IsNull,
    Like,
    Literal,
    Not,
    Or,
)

STEP_COST, SCAN_COST = 0.3e-6, 5e-9  # seconds; the second for each character that is searched


class Effort(NamedTuple):
    """The work of one test: steps of evaluation, and scans of a string."""

    steps: int = 0
    scans: int = 0  # how often `LIKE` may look at each character of a string

    def seconds(self, text: int) -> float:
        """The most that a test takes, for an event with `text` bytes of attributes."""
        return self.steps * STEP_COST + self.scans * text * SCAN_COST

    @classmethod
    def total(cls, efforts: Iterable[Self]) -> Self:
        return cls(*map(sum, zip(*efforts, strict=True)))


def effort_of(tree: Expression) -> Effort:
    match tree:
        case Literal():
            return Effort()
        case Attribute(path):
            return Effort(len(path))
        case Comparison(Attribute((_,)), _, Literal()):
            return Effort(1)
        case Comparison(left, _, right):
            return _step(left, right)
        case Between(operand, low, high):
            return _step(operand, low, high)
        case In(operand, options):  # constants are hashed
            return _step(operand, *(each for each in options if not isinstance(each, Literal)))
        case Like(operand, pattern):
            return Effort.total([_step(operand), _searching(pattern)])
        case IsNull(operand) | Not(operand):
            return _step(operand)
        case And(operands) | Or(operands):
            return _step(*operands)
        case Arithmetic(first, steps):
            return Effort.total(
                [_step(first, *(operand for _, operand in steps)), Effort(len(steps))]
            )
        case _:
            assert_never(tree)


def _step(*operands: Expression) -> Effort:
    return Effort.total([Effort(1), *map(effort_of, operands)])


def _searching(pattern: LikePattern) -> Effort:
    """Only a segment between two `%` is searched for, and one with `_` is tried at every place."""
    searched = pattern.segments[1:-1]
    scans = max((len(segment) if None in segment else 1 for segment in searched), default=0)
    return Effort(len(searched), scans)
