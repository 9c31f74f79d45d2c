"""The one type system of attributes, requests and replies.

`to_wire` turns what a program gives into what travels: `None`, booleans, numbers, text, bytes,
lists, maps, and an `Extension` for each time, duration, Decimal and UUID. `unwrap` turns that into
what the receiving program gets, and `convert` builds one of the program's own classes from it.

NumPy and Pydantic are recognised only if the program has imported them, so neither is a dependency.
"""

import dataclasses
import enum
import sys
from collections.abc import Callable, Iterable, Mapping
from datetime import datetime, time
from itertools import chain
from types import NoneType
from typing import Any, TypeVar

import msgspec

from ringway.content.errors import brief
from ringway_overlay import codec
from ringway_overlay.errors import BadInput, TooLarge
from ringway_overlay.extensions import Extended, Extension

T = TypeVar("T")

MAX_DEPTH = codec.MAX_DEPTH - 2  # an event's attributes lie within the event, within a batch
INTEGERS = range(-(2**63), 2**64)

SCALARS = frozenset([str, int, float, bool, bytes, NoneType])

# What msgspec, an annotation or a class's own validator raises at a value that does not fit.
UNREADABLE = (
    msgspec.DecodeError,
    ArithmeticError,
    NameError,
    RecursionError,
    TypeError,
    ValueError,
)

_NESTING = frozenset([dict, list, tuple, Extension])  # in CBOR, a tag is a level too
_PLAIN = SCALARS | {dict, list}
_UNCHECKED = frozenset([float, bool, bytes, NoneType])  # every value of these types can travel


class _Unfit(Exception):
    def __init__(self, reason: str) -> None:
        self.reason = reason
        self.path: list[object] = []  # filled from the inside out, as the exception rises


def to_wire(value: object, noun: str, max_items: int, *, for_json: bool = False) -> Any:
    """A copy of `value` as it travels. An error names the `noun` and the part at fault.

    JSON is read with a type in hand, so `for_json` lets integers be keys too.
    """
    room = max_items

    def copy(value: Any, depth: int) -> Any:
        nonlocal room
        kind = type(value)
        if kind in SCALARS:
            return _checked(value)
        if kind not in _NESTING and not _is_extended(value):
            return copy(_simpler(value, for_json), depth)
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
                key = _key(key, value, for_json)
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


def count_plain_values(maps: Iterable[dict[Any, Any]], most: int) -> int | None:
    """How many values the maps hold, at all depths. None if over `most`, or if any is not plain.

    Plain values travel as they are: scalars, lists, and maps with text keys. Only packing finds an
    integer that is too large, or text that is not Unicode. All values of one depth are looked at
    together, which is five times as fast as `to_wire`.
    """
    total, maps, lists = 0, list(filter(None, maps)), list[list[Any]]()
    for _ in range(MAX_DEPTH):
        if not (maps or lists):
            return total
        if (total := total + sum(map(len, chain(maps, lists)))) > most:
            return None
        values = list(chain.from_iterable(chain(map(dict.values, maps), lists)))
        kinds = set(map(type, values))
        if not (kinds <= _PLAIN and set(map(type, set().union(*maps))) <= {str}):
            return None
        maps = [each for each in values if type(each) is dict] if dict in kinds else []
        lists = [each for each in values if type(each) is list] if list in kinds else []
    return None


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
        return msgspec.convert(value, kind, builtin_types=(bytes, bytearray), dec_hook=_build)
    except UNREADABLE as error:
        raise BadInput(f"{noun} cannot be read as {type_name(kind)}: {error}") from None


def build_from_json(kind: Any, value: object) -> object:
    """The JSON decoder's hook for the types that msgspec does not know."""
    if hasattr(kind, "model_validate_json"):
        return kind.model_validate_json(msgspec.json.encode(value), by_name=True)
    return _build(kind, value)


def _build(kind: Any, value: object) -> object:
    if hasattr(kind, "model_validate"):
        return kind.model_validate(value, strict=False, by_name=True)
    if not isinstance(value, kind):
        raise TypeError(f"Expected `{type_name(kind)}`, got `{type_name(type(value))}`")
    return value


def fields_of(value: Any) -> dict[str, Any] | None:
    """Of a dataclass, an attrs class, a struct or a model, by their names in Python."""
    kind = type(value)
    if dataclasses.is_dataclass(kind):
        names = [field.name for field in dataclasses.fields(kind)]
    elif hasattr(kind, "__attrs_attrs__"):
        names = [field.name for field in kind.__attrs_attrs__]
    elif isinstance(value, msgspec.Struct):
        names = list(value.__struct_fields__)
    else:
        return dict(value) if _is_a(value, "pydantic", "BaseModel") else None
    found = {name: getattr(value, name, msgspec.UNSET) for name in names}
    return {name: each for name, each in found.items() if each is not msgspec.UNSET}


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


def _key(key: object, siblings: Mapping[Any, object], for_json: bool) -> object:
    """A key that is an enum, a UUID or a date is sent as text, as in JSON."""
    plain = key
    while type(plain) not in SCALARS and not isinstance(plain, list | dict):
        plain = msgspec.to_builtins(plain) if _is_extended(plain) else _simpler(plain, for_json)
    if for_json and type(plain) is int:
        plain = str(plain)
    if not isinstance(plain, str | bytes):
        raise _Unfit(f"a map's keys are text or bytes, not {type_name(type(key))}")
    if plain != key and plain in siblings:
        raise _Unfit(f"two of its keys are both {plain!r} as text")
    return _checked(plain)


_BASES: list[tuple[Any, Callable[[Any], object]]] = [
    (enum.Enum, lambda member: member.value),
    (bytes | bytearray | memoryview, bytes),
    (Mapping, dict),
    (list | tuple | set | frozenset, list),
    (float, float.__float__),
    (int, int.__int__),
    (str, str.__str__),
    (datetime, lambda _: None),  # NaT, as every other one is an extension type
    (time, time.isoformat),
]


def _simpler(value: Any, for_json: bool) -> object:
    """The built-in value that `value` stands for. Its parts may still need the same step."""
    if _is_a(value, "numpy", "generic"):
        return _from_numpy(value)
    for base, as_base in _BASES:
        if isinstance(value, base):
            return as_base(value)
    if _is_a(value, "pydantic", "AnyUrl"):
        return str(value)
    if _is_a(value, "pydantic", "BaseModel"):
        return _from_model(value, for_json)
    if (fields := fields_of(value)) is not None:
        return _from_struct(value, fields) if isinstance(value, msgspec.Struct) else fields
    raise _Unfit(f"its type is {type_name(type(value))}")


def _is_a(value: object, module: str, name: str) -> bool:
    return module in sys.modules and isinstance(value, getattr(sys.modules[module], name))


def _from_struct(struct: msgspec.Struct, fields: dict[str, Any]) -> object:
    """As msgspec writes it, but one level deep."""
    config = struct.__struct_config__
    names = dict(zip(struct.__struct_fields__, struct.__struct_encode_fields__, strict=True))
    tag = {config.tag_field: config.tag} if config.tag_field else {}
    written = tag | {names[name]: each for name, each in fields.items()}
    return list(written.values()) if config.array_like else written


def _from_numpy(scalar: Any) -> object:
    plain, kind = scalar.item(), scalar.dtype.kind
    if kind in "mM" and scalar.dtype.str.endswith(("ns]", "ps]", "fs]", "as]")):
        plain = scalar.astype(f"{kind}8[us]").item()
    # A time that is still a bare count lies outside the years, or the units, that Python has.
    if kind == "c" or (kind in "mM" and isinstance(plain, int)):
        raise _Unfit(f"its type is {type_name(type(scalar))}")
    return float(plain) if kind == "f" else plain  # a long double's item is itself


def _from_model(model: Any, for_json: bool) -> object:
    """By the fields' names, since a model's aliases may differ between writing and reading."""
    try:
        return model.model_dump(mode="json" if for_json else "python", by_alias=False)
    except ValueError as error:
        raise _Unfit(f"in its {type_name(type(model))}: {error}") from None
