"""How a bucket's values become bytes and come back: as they are, or with `type=` as JSON.

JSON keeps a typed bucket open to `ringway kv`, the gateway and other languages. It cannot hold
everything, so a value is stored only if it reads back as it was.
"""

from typing import TYPE_CHECKING, Any, Generic, Protocol, TypeVar

import msgspec

from ringway import values
from ringway.content.display import brief
from ringway.store.names import check_value
from ringway.store.shard.records import MAX_VALUE
from ringway_overlay.errors import BadInput

if TYPE_CHECKING:  # a default needs Python 3.13
    import typing_extensions

    V = typing_extensions.TypeVar("V", default=bytes)
else:
    V = TypeVar("V")

Binary = bytes | bytearray | memoryview


T_co = TypeVar("T_co", covariant=True)


class ValueCodec(Protocol[T_co]):
    def encode(self, value: object) -> bytes: ...

    def decode(self, data: bytes, bucket: str, key: str) -> T_co: ...


def codec_for(kind: type[V]) -> ValueCodec[V]:
    codec: ValueCodec[Any] = _BYTES if kind is bytes else _Json(kind)
    return codec


class _Bytes:
    def encode(self, value: object) -> bytes:
        if not isinstance(value, Binary):
            kind = values.type_name(type(value))
            raise BadInput(f"a value is bytes, not {kind}, unless its bucket is opened with type=")
        return check_value(bytes(value))

    def decode(self, data: bytes, bucket: str, key: str) -> bytes:
        return data


_BYTES = _Bytes()


class _Json(Generic[V]):
    def __init__(self, kind: type[V]) -> None:
        self._name = values.type_name(kind)
        try:
            self._decoder = msgspec.json.Decoder(kind, dec_hook=values.build_model)
        except (TypeError, NameError) as error:
            raise BadInput(f"a bucket cannot hold the type {self._name}: {error}") from None

    def encode(self, value: object) -> bytes:
        try:
            data = check_value(msgspec.json.encode(given := values.as_builtins(value)))
        except (TypeError, UnicodeError, RecursionError) as error:
            values.to_wire(value, "the value", MAX_VALUE)  # names the part at fault
            raise BadInput(f"the value cannot be written as JSON: {error}") from None
        try:
            returned = self._decoder.decode(data)
        except msgspec.DecodeError as error:
            raise BadInput(f"the value, as JSON, is no {self._name}: {error}") from None
        if returned != value:
            _require_alike(given, values.as_builtins(returned), [])
        return data

    def decode(self, data: bytes, bucket: str, key: str) -> V:
        try:
            return self._decoder.decode(data)
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            raise BadInput(f"the key {key!r} in {bucket} holds no {self._name}: {error}") from None


def _require_alike(given: Any, returned: Any, path: list[object]) -> None:
    if isinstance(given, dict) and isinstance(returned, dict):
        for key, part in given.items():
            _require_alike(part, returned.get(key, msgspec.UNSET), [*path, key])
    elif _is_list(given) and _is_list(returned) and len(given) == len(returned):
        for at, pair in enumerate(zip(given, returned, strict=True)):
            _require_alike(*pair, [*path, at])
    elif given != returned:
        fate = "be lost" if returned is msgspec.UNSET else f"read back as {brief(repr(returned))}"
        raise BadInput(
            f"{values.name_of(path) or 'the value'} is {brief(repr(given))}, and would {fate}: "
            "JSON keeps only what the bucket's type declares, and has no NaN or infinity"
        )


def _is_list(value: object) -> bool:
    return isinstance(value, list | tuple)
