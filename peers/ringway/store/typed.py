"""How a bucket's values become bytes and come back: as they are, or with `type=` as JSON.

JSON keeps a typed bucket open to `ringway kv`, the gateway and other languages. It cannot hold
everything, so a value is stored only if it reads back as it was.
"""

import contextlib
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Generic, Protocol, TypeVar

import msgspec

from ringway import values
from ringway.content.errors import brief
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
            self._decoder = msgspec.json.Decoder(kind, dec_hook=values.build_from_json)
        except values.UNREADABLE as error:
            raise BadInput(f"a bucket cannot hold the type {self._name}: {error}") from None

    def encode(self, value: object) -> bytes:
        plain = _plain(value)
        try:
            data = msgspec.json.encode(plain, enc_hook=lambda extension: extension.value)
            returned = self._decoder.decode(data)
        except values.UNREADABLE as error:
            raise BadInput(f"the value, as JSON, is no {self._name}: {error}") from None
        _require_alike(value, returned, [])
        return check_value(data)

    def decode(self, data: bytes, bucket: str, key: str) -> V:
        try:
            return self._decoder.decode(data)
        except values.UNREADABLE as error:
            raise BadInput(f"the key {key!r} in {bucket} holds no {self._name}: {error}") from None


def _require_alike(given: Any, returned: Any, path: list[object]) -> None:
    """A class's own `==` will not do: it may skip fields, or not be defined."""
    ours, theirs = _parts(given), _parts(returned)
    if ours is not None and theirs is not None:
        if isinstance(given, Mapping) and not isinstance(returned, Mapping):
            theirs = _parts(values.from_wire(_plain(returned))) or {}  # by its names in JSON
        for key, part in ours.items():
            _require_alike(part, theirs.get(key, msgspec.UNSET), [*path, key])
    elif returned is msgspec.UNSET or not _is_same(given, returned):
        fate = "be lost" if returned is msgspec.UNSET else f"read back as {brief(repr(returned))}"
        raise BadInput(
            f"{values.name_of(path) or 'the value'} is {brief(repr(given))}, and would {fate}: "
            "JSON keeps only what the bucket's type declares, and has no NaN or infinity"
        )


def _parts(value: object) -> Mapping[Any, Any] | None:
    if isinstance(value, list | tuple):
        return dict(enumerate(value))
    return value if isinstance(value, Mapping) else values.fields_of(value)


def _is_same(given: object, returned: object) -> bool:
    """As they travel, or else by `==`, which holds for sets in any order."""
    with contextlib.suppress(BadInput):
        if _plain(given) == _plain(returned):
            return True
    return bool(given == returned)


def _plain(value: object) -> Any:
    return values.to_wire(value, "the value", MAX_VALUE, for_json=True)
