"""MessagePack, for what every datagram and every live event pays for: it is ten times as quick.

It carries the same `Message` types as `codec`, and checks them as strictly. But it does not check
what an `Any` holds, so whoever declares one must. All that is signed or stored is CBOR.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import msgspec

from ringway_overlay.codec import from_wire, to_wire
from ringway_overlay.errors import Malformed

T = TypeVar("T")

pack = msgspec.msgpack.Encoder(enc_hook=to_wire).encode

# Skipping allocates nothing, and proves that every length is true before room is made for it.
_skip = msgspec.msgpack.Decoder(msgspec.Raw).decode


def trimmed(item: bytes) -> bytes:
    """For keeping: `pack` leaves up to half as much again allocated behind what it returns."""
    return bytes(memoryview(item))


def join(items: Sequence[bytes]) -> bytes:
    """Make an array of items that are packed already."""
    return b"".join([b"\xdd", len(items).to_bytes(4), *items])


def unpack(data: bytes | msgspec.Raw, kind: type[T]) -> T:
    """Decode exactly one value of the given type, or raise `Malformed`."""
    try:
        _skip(data)
        value: T = _decoder_for(kind)(data)  # type: ignore[arg-type]
    except (ValueError, TypeError, msgspec.DecodeError, RecursionError) as error:
        raise Malformed(str(error)) from None
    return value


@functools.cache
def _decoder_for(kind: Any) -> Callable[[bytes | msgspec.Raw], Any]:
    return msgspec.msgpack.Decoder(kind, dec_hook=from_wire).decode
