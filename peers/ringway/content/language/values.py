"""The values of the filter language, and how two of them compare.

A value is a number, a string, a boolean, an instant, None (both NULL and UNKNOWN), or `OPAQUE`.
Whatever an event holds is first reduced to one of these, so no method of a foreign object decides
a result. Values of different types compare only where `READINGS` has a way to read them alike.
"""

import operator
from collections.abc import Callable
from datetime import date, datetime, timedelta
from decimal import Decimal
from enum import Enum, IntEnum
from itertools import product
from typing import Any, Final, TypeAlias
from uuid import UUID

from ringway_overlay.extensions import Extension

from .numbers import LongConstant, as_decimal
from .times import Duration, Instant, duration_of, instant_of, read_duration, read_instant


class ValueKind(IntEnum):
    BOOLEAN = 1
    NUMBER = 2
    STRING = 3
    TIME = 4


class Opaque(Enum):
    """Bytes, a list, a map or any other object: it is not NULL, but compares with nothing."""

    OPAQUE = "opaque"


OPAQUE: Final = Opaque.OPAQUE

Scalar: TypeAlias = bool | int | float | Decimal | str
Value: TypeAlias = Scalar | Opaque | None
Truth: TypeAlias = bool | None

Reading: TypeAlias = Callable[[Any], Any]
"""Gives a value in the form in which it is compared, or None if it has no such form."""

KINDS: Final[dict[type, ValueKind]] = {
    bool: ValueKind.BOOLEAN,
    int: ValueKind.NUMBER,
    float: ValueKind.NUMBER,
    Decimal: ValueKind.NUMBER,
    LongConstant: ValueKind.NUMBER,
    Duration: ValueKind.NUMBER,
    str: ValueKind.STRING,
    Instant: ValueKind.TIME,
}

COMPARISONS: Final[dict[str, Callable[[Any, Any], bool]]] = {
    "=": operator.eq,
    "<>": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}

_BUILT_IN = frozenset([bool, int, float, str])


def as_is(value: Value) -> Value:
    return value


_CONVERSIONS: Final[dict[tuple[type, type], Reading]] = {
    (float, Decimal): as_decimal,
    (float, Duration): as_decimal,
    (LongConstant, float): float,
    (str, Instant): read_instant,
    (str, Duration): read_duration,
}
"""How a value of the first type is read beside one of the second."""

READINGS: Final[dict[tuple[type, type], tuple[Reading, Reading]]] = {
    (a, b): (_CONVERSIONS.get((a, b), as_is), _CONVERSIONS.get((b, a), as_is))
    for a, b in product(KINDS, repeat=2)
    if KINDS[a] is KINDS[b] or (a, b) in _CONVERSIONS or (b, a) in _CONVERSIONS
}
"""For each pair of types that compare, how each side is read."""


def value_of(held: Any) -> Value:
    """What a filter sees of an object that an event holds."""
    cls = type(held)
    if cls in _BUILT_IN or held is None:
        return held if held == held else None  # only NaN differs from itself
    if cls is Extension:
        cls = type(held := held.value)
    if cls is Decimal:
        return None if held.is_nan() else held
    if cls is datetime or cls is date:
        return instant_of(held)
    if cls is timedelta:
        return duration_of(held)
    if cls is UUID:
        return str(held)
    if cls is Instant:
        return Instant(held)
    # An IntEnum or a NumPy float travels as its base type, and must match alike at both ends.
    if issubclass(cls, int):
        return int.__int__(held)
    if issubclass(cls, float):
        return value_of(float.__float__(held))
    if issubclass(cls, str):
        return str.__str__(held)
    return OPAQUE


def as_instant(value: Value) -> Instant | None:
    """What a `TIMESTAMP` constant is compared with."""
    if type(value) is str:
        return read_instant(value)
    return value if type(value) is Instant else None


def compare(left: Value, symbol: str, right: Value) -> Truth:
    if not (readings := READINGS.get((type(left), type(right)))):
        return None
    read_left, read_right = readings
    if read_left is not read_right:
        left, right = read_left(left), read_right(right)
        if left is None or right is None:
            return None
    return COMPARISONS[symbol](left, right)
