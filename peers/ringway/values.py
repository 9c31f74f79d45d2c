"""The one type system of attributes, requests and replies.

`to_wire` turns what a program gives into what travels: `None`, booleans, numbers, text, bytes,
lists, maps, and an `Extension` for each time, duration, Decimal and UUID. `unwrap` turns that into
what the receiving program gets, and `convert` builds one of the program's own classes from it.

NumPy and Pydantic are recognised only if the program has imported them, so neither is a dependency.
"""

import enum
import sys
from collections.abc import Callable, Iterable, Mapping
from datetime import date, datetime, timedelta
from decimal import Decimal
from types import NoneType
from typing import Any, TypeVar
from uuid import UUID

import msgspec

from ringway.content.display import brief
from ringway_overlay import codec
from ringway_overlay.errors import BadInput, TooLarge
from ringway_overlay.extensions import Extended, Extension

T = TypeVar("T")

MAX_DEPTH = codec.MAX_DEPTH - 2  # an event's attributes lie within the event, within a batch
INTEGERS = range(-(2**63), 2**64)

SCALARS = frozenset([str, int, float, bool, bytes, NoneType])

_BINARY = (bytes, bytearray, memoryview)
_NESTING = frozenset([dict, list, tuple, Extension])  # in CBOR, a tag is a level too
_UNCHECKED = frozenset([float, bool, bytes, NoneType])  # every value of these types can travel


class _Unknown:
    """Marks a value that cannot travel, so that it is refused where its path is known."""

    def __init__(self, value: object) -> None:
        self.value = value


_KEPT = (*_BINARY, datetime, date, timedelta, Decimal, UUID, _Unknown)


class _Unfit(Exception):
    def __init__(self, reason: str) -> None:
        self.reason = reason
        self.path: list[object] = []  # filled from the inside out, as the exception rises


def to_wire(value: object, noun: str, max_items: int) -> Any:
    """A copy of `value` as it travels. An error names the `noun` and the part at fault."""
    room = max_items

    def copy(value: Any, depth: int) -> Any:
        nonlocal room
        kind = type(value)
        if kind in SCALARS:
            return _checked(value)
        if kind not in _NESTING and not _is_extended(value):
            return copy(_simpler(value), depth)
        if depth == MAX_DEPTH and value not in ([], (), {}):
            raise _Unfit(f"values nest at most {MAX_DEPTH} deep")
        if kind is dict:
            room -= 2 * len(value)
            result: Any = {}
            parts: Iterable[tuple[Any, Any]] = value.items()
        elif kind is list or kind is tuple:
            room -= len(value)
            result, parts = [None] * len(value), enumerate(value)
        else:
            room -= 1
            return value if kind is Extension else _extension(value)
        if room <= 0:
            raise TooLarge(f"{noun} cannot be sent: the limit is {max_items:,} items")
        for key, each in parts:
            if kind is dict and not (type(key) is str and key.isascii()):
                key = _key(key, value)
            try:
                result[key] = each if type(each) in _UNCHECKED else copy(each, depth + 1)
            except _Unfit as unfit:
                unfit.path.insert(0, key)
                raise
        return result

    try:
        return copy(value, 0)
    except _Unfit as unfit:
        where = f"{name_of(unfit.path)} in {noun}" if unfit.path else noun
        raise BadInput(f"{where} cannot be sent: {unfit.reason}") from None


def unwrap(containers: Iterable[dict[Any, Any] | list[Any]]) -> int:
    """Replace each `Extension` by its value, in place. Return how many values they hold in all."""
    total, pending = 0, list(containers)
    for container in pending:
        total += len(container)
        if isinstance(container, dict):
            if SCALARS.issuperset(map(type, container.values())):
                continue
            parts: Iterable[tuple[Any, Any]] = container.items()
        else:
            parts = enumerate(container)
        for key, value in parts:
            if type(value) is Extension:
                container[key] = value.value
            elif type(value) not in SCALARS:
                pending.append(value)
    return total


def from_wire(value: Any) -> Any:
    """What a program gets of a value that has just been decoded."""
    unwrap([holder := [value]])
    return holder[0]


def convert(value: object, kind: type[T], noun: str) -> T:
    """Build a dataclass, a struct, a model or any other annotated type from a received value."""
    try:
        return msgspec.convert(value, kind, builtin_types=(bytes, bytearray), dec_hook=build_model)
    except (msgspec.ValidationError, TypeError) as error:
        raise BadInput(f"{noun} cannot be read as {type_name(kind)}: {error}") from None


def build_model(kind: Any, value: object) -> object:
    """msgspec's hook for the types that it does not know."""
    if hasattr(kind, "model_validate"):
        return kind.model_validate(value, strict=False)
    if not isinstance(value, kind):
        raise TypeError(f"Expected `{type_name(kind)}`, got `{type_name(type(value))}`")
    return value


def as_builtins(value: object) -> Any:
    """Lists and maps in place of the program's own classes, with nothing checked."""
    return msgspec.to_builtins(value, builtin_types=_KEPT, enc_hook=_from_foreign)


def name_of(path: Iterable[object]) -> str:
    """A path as a filter writes it: `lines[2].price`."""
    steps = (f"[{key}]" if type(key) is int else f".{key!s}" for key in path)
    return brief("".join(steps).removeprefix("."))


def type_name(kind: object) -> str:
    if not isinstance(kind, type):
        return str(kind)
    is_familiar = kind.__module__ in ("builtins", "__main__") or "<" in kind.__qualname__
    return kind.__name__ if is_familiar else f"{kind.__module__}.{kind.__qualname__}"


def _checked(scalar: object) -> object:
    if type(scalar) is int and scalar not in INTEGERS:
        raise _Unfit("an integer is from -2**63 to 2**64 - 1; send a larger one as a Decimal")
    if type(scalar) is str and not scalar.isascii():
        try:
            scalar.encode()
        except UnicodeEncodeError as error:
            raise _Unfit(f"the text is not valid Unicode: {error.reason}") from None
    return scalar


def _is_extended(value: object) -> bool:
    # pandas has a datetime, NaT, that stands for no time and differs from itself.
    return isinstance(value, Extended) and not (isinstance(value, datetime) and value != value)


def _extension(value: Extended) -> Extension:
    try:
        return Extension.of(value)
    except ValueError as error:
        raise _Unfit(str(error)) from None


def _key(key: object, siblings: Mapping[Any, object]) -> object:
    """A key that is an enum, a UUID or a date is sent as text, as in JSON."""
    plain = (
        key if type(key) in SCALARS else msgspec.to_builtins(_simpler(key), builtin_types=[bytes])
    )
    if not isinstance(plain, str | bytes):
        raise _Unfit(f"a map's keys are text or bytes, not {type_name(type(key))}")
    if plain != key and plain in siblings:
        raise _Unfit(f"two of its keys are both {plain!r} as text")
    return _checked(plain)


def _simpler(value: object) -> object:
    """The built-in value that `value` stands for. Its parts may still need the same step."""
    if isinstance(value, _BINARY):
        return bytes(value)
    if isinstance(value, enum.Enum):
        return value.value
    if isinstance(value, dict | list):
        return dict(value) if isinstance(value, dict) else list(value)
    try:
        simpler = value if isinstance(value, _Unknown) else as_builtins(value)
    except RecursionError:
        raise _Unfit(f"values nest at most {MAX_DEPTH} deep") from None
    except (TypeError, ValueError) as error:
        raise _Unfit(f"in its {type_name(type(value))}: {error}") from None
    if isinstance(simpler, _Unknown):
        raise _Unfit(f"its type is {type_name(type(simpler.value))}")
    return simpler


def _from_foreign(value: Any) -> object:
    """msgspec's hook for the types that it does not know."""
    if (numpy := sys.modules.get("numpy")) and isinstance(value, numpy.generic):
        return _from_numpy(value)
    if (pydantic := sys.modules.get("pydantic")) and isinstance(value, pydantic.BaseModel):
        dumped = value.model_dump(by_alias=True)
        return msgspec.to_builtins(dumped, builtin_types=_KEPT, enc_hook=_from_model_field)
    if isinstance(value, Extended):
        return Extension.of(value).value if _is_extended(value) else None
    for base, as_base in _BASES:
        if isinstance(value, base):
            return as_base(value)
    return _Unknown(value)


_BASES: list[tuple[type, Callable[[Any], object]]] = [
    (Mapping, dict),
    (float, float.__float__),
    (int, int.__int__),
    (str, str.__str__),
    (bytes, bytes),
]


def _from_numpy(scalar: Any) -> object:
    plain = scalar.item()
    if scalar.dtype.kind in "mM":
        if isinstance(plain, int) and scalar.dtype.str.endswith(("ns]", "ps]", "fs]", "as]")):
            plain = scalar.astype(f"{scalar.dtype.kind}8[us]").item()
        # What is still a bare count lies outside the years, or the units, that Python has.
        return _Unknown(scalar) if isinstance(plain, int) else plain
    if scalar.dtype.kind == "f":
        return float(plain)  # a long double's item is itself
    return _Unknown(scalar) if scalar.dtype.kind == "c" else plain


def _from_model_field(value: object) -> object:
    """A URL or a path goes as Pydantic writes it in JSON. A secret would go as asterisks."""
    plain = _from_foreign(value)
    if isinstance(plain, _Unknown) and not hasattr(value, "get_secret_value"):
        return sys.modules["pydantic_core"].to_jsonable_python(value)
    return plain
