"""The values of the filter language, and what comparison and arithmetic do to them.

A value is a number, a string, a boolean, None (both NULL and UNKNOWN), or `OPAQUE`. Whatever an
event holds is first reduced to one of these, so no method of a foreign object decides a result.
"""

import operator
from collections.abc import Callable
from enum import Enum, IntEnum
from typing import Any, Final, TypeAlias

# Enough for the product of two 256-bit ids, while every step still costs about the same.
MAX_INTEGER_BITS = 512


class Kind(IntEnum):
    """Only values of one kind compare."""

    BOOLEAN = 1
    NUMBER = 2
    STRING = 3


class Opaque(Enum):
    """Bytes, a list, a map or any other object: it is not NULL, but compares with nothing."""

    OPAQUE = "opaque"


OPAQUE: Final = Opaque.OPAQUE

Scalar: TypeAlias = bool | int | float | str
Value: TypeAlias = Scalar | Opaque | None
Truth: TypeAlias = bool | None

KINDS: Final[dict[type, Kind]] = {
    bool: Kind.BOOLEAN,
    int: Kind.NUMBER,
    float: Kind.NUMBER,
    str: Kind.STRING,
}

COMPARISONS: Final[dict[str, Callable[[Any, Any], bool]]] = {
    "=": operator.eq,
    "<>": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}

_OPERATIONS: Final[dict[str, Callable[[Any, Any], int | float]]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
}


def value_of(held: Any) -> Value:
    """What a filter sees of an object that an event holds."""
    cls = type(held)
    if cls in KINDS or held is None:
        return held if held == held else None  # only NaN differs from itself
    # An IntEnum or a NumPy float travels as its base type, and must match alike at both ends.
    if issubclass(cls, int):
        return int.__int__(held)
    if issubclass(cls, float):
        return value_of(float.__float__(held))
    if issubclass(cls, str):
        return str.__str__(held)
    return OPAQUE


def compare(left: Value, symbol: str, right: Value) -> Truth:
    kind = KINDS.get(type(left))
    if kind is None or kind is not KINDS.get(type(right)):
        return None
    return COMPARISONS[symbol](left, right)


def calculate(left: Value, symbol: str, right: Value) -> int | float | None:
    if not (is_operand(left) and is_operand(right)) or (symbol == "/" and right == 0):
        return None
    result = _OPERATIONS[symbol](left, right)
    return result if is_operand(result) else None


def is_operand(value: Value) -> bool:
    """Whether arithmetic can use `value`. Such an integer always converts to a float."""
    if type(value) is int:
        return value.bit_length() <= MAX_INTEGER_BITS
    return type(value) is float and value == value
