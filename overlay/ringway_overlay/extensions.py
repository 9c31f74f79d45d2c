"""The types that users' values may hold, but that CBOR and MessagePack have no plain form for.

Each travels as a code and a short text: under a tag in CBOR, and as an extension type in
MessagePack. Left to itself, msgspec would write these types as bare text, and it has no hook to
prevent that. So between the sender's program and the receiver's, such a value is always wrapped in
an `Extension`, and whatever is decoded can be encoded again without loss.
"""

import decimal
from collections.abc import Callable
from datetime import date, datetime, timedelta
from decimal import Decimal
from typing import Any, NamedTuple, Self
from uuid import UUID

MAX_TEXT = 255  # characters, which only a Decimal can reach
MAX_EXPONENT = 9999  # or a few characters could cost a receiver minutes, as an integer

Extended = datetime | date | timedelta | Decimal | UUID

_MICROSECOND = timedelta(microseconds=1)

# A program's own context may write exponents differently, or turn bad text into NaN.
_DECIMALS = decimal.Context(traps=[decimal.InvalidOperation], capitals=1)


def _read_decimal(text: str) -> Decimal:
    if abs((number := Decimal(text, _DECIMALS)).adjusted()) > MAX_EXPONENT:
        raise ValueError(f"its exponent is beyond {MAX_EXPONENT}")
    return number


class _Form(NamedTuple):
    kind: type
    write: Callable[[Any], str]
    read: Callable[[str], Extended]


# By code. A datetime is also a date, so it must come first.
_FORMS = {
    1: _Form(datetime, datetime.isoformat, datetime.fromisoformat),
    2: _Form(date, date.isoformat, date.fromisoformat),
    3: _Form(
        timedelta,
        lambda length: str(timedelta.__floordiv__(length, _MICROSECOND)),
        lambda text: int(text) * _MICROSECOND,
    ),
    4: _Form(Decimal, _DECIMALS.to_sci_string, _read_decimal),
    5: _Form(UUID, UUID.__str__, UUID),
}


class Extension:
    """One such value, with the code and the text that it travels as."""

    __slots__ = ("code", "text", "value")

    def __init__(self, code: int, text: str) -> None:
        """Raises `ValueError` unless they stand for a value."""
        if code not in _FORMS:
            raise ValueError(f"there is no extension type {code}")
        if len(text) > MAX_TEXT or not text.isascii():
            raise ValueError(f"it is written with more than {MAX_TEXT} characters of ASCII")
        self.code, self.text = code, text
        try:
            self.value = _FORMS[code].read(text)
        except ArithmeticError:
            raise ValueError(f"{text!r} is no {_FORMS[code].kind.__name__}") from None

    @classmethod
    def of(cls, value: Extended) -> Self:
        """Its `value` is what a receiver gets: of the base type, and with a fixed UTC offset."""
        for code, form in _FORMS.items():
            if isinstance(value, form.kind):
                extension = cls(code, form.write(value))
                # A pandas time or duration may lie further out than its base type can say.
                for field in "year", "days":
                    if getattr(value, field, None) != getattr(extension.value, field, None):
                        raise ValueError(f"it is outside the range of a {form.kind.__name__}")
                return extension
        raise TypeError(f"{type(value).__name__} is no extension type")

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Extension) and (self.code, self.text) == (other.code, other.text)

    def __repr__(self) -> str:
        return f"Extension({self.code}, {self.text!r})"
