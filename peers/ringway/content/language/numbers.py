"""Integers, floats and Decimals on one number line.

Whoever writes `price = 19.99` means both the float 19.99 and `Decimal("19.99")`, though the two
differ from the 16th digit on. So beside a Decimal, a float stands for the digits that it prints
as. From 2**53 on, where floats are integers and their printed digits could pass another integer,
it stands for its exact value. This keeps the order of all three types transitive.
"""

import decimal
import math
import operator
from collections.abc import Callable
from decimal import Decimal
from typing import Any, Final, TypeAlias

# Enough for the product of two 256-bit ids, while every step still costs about the same.
MAX_INTEGER_BITS = 512

Number: TypeAlias = int | float | Decimal

_EXACT_FROM = 2**53  # from here on, a float stands for its exact value

# No program's own context may decide a match. With no traps, what is undefined gives NaN.
_CONTEXT = decimal.Context(100, decimal.ROUND_HALF_EVEN, -999_999, 999_999, traps=[])

_OPERATIONS: Final[dict[str, tuple[Callable[[Any, Any], Any], Callable[[Any, Any], Decimal]]]] = {
    "+": (operator.add, _CONTEXT.add),
    "-": (operator.sub, _CONTEXT.subtract),
    "*": (operator.mul, _CONTEXT.multiply),
    "/": (operator.truediv, _CONTEXT.divide),
}


class LongConstant(Decimal):
    """A constant with more digits than a float holds. Beside a float, it is rounded to one."""

    __slots__ = ()


def constant_of(written: Decimal) -> float | LongConstant:
    nearest = float(written)
    return nearest if as_decimal(nearest) == written else LongConstant(written)


def as_decimal(number: float) -> Decimal:
    return Decimal(repr(number)) if abs(number) < _EXACT_FROM else Decimal.from_float(number)


def floor_of(number: Decimal) -> tuple[int | float, bool]:
    """The greatest integer or float that is at most `number`, and whether the two are equal."""
    below = float(number)
    if as_decimal(below) > number:
        below = math.nextafter(below, -math.inf)
    if _EXACT_FROM <= abs(below) <= 2.0**MAX_INTEGER_BITS:
        return (whole := math.floor(number)), whole == number
    return below, as_decimal(below) == number


def next_after(number: int | float) -> int | float:
    """The least integer or float that is greater."""
    following = math.nextafter(number, math.inf)
    return min(math.floor(number) + 1, following) if math.isfinite(number) else following


def calculate(left: Any, symbol: str, right: Any) -> Number | None:
    """None unless both are numbers, and the result is one too."""
    if not (is_operand(left) and is_operand(right)) or (symbol == "/" and right == 0):
        return None
    on_floats, on_decimals = _OPERATIONS[symbol]
    if not (isinstance(left, Decimal) or isinstance(right, Decimal)):
        result = on_floats(left, right)
    elif {type(left), type(right)} == {float, LongConstant}:
        divisor = float(right)
        result = on_floats(float(left), divisor) if divisor or symbol != "/" else None
    else:
        result = on_decimals(*(as_decimal(x) if type(x) is float else x for x in (left, right)))
    return result if is_operand(result) else None


def is_operand(value: object) -> bool:
    """Whether arithmetic can use `value`. Such an integer always converts to a float."""
    if type(value) is int:
        return value.bit_length() <= MAX_INTEGER_BITS
    if type(value) is float:
        return value == value
    return isinstance(value, Decimal) and not value.is_nan()
