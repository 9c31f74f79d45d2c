"""MessagePack, for packets and for every message of a call or a stream.

It carries the same `Message` types as `codec`, ten times as fast, and checks their declared types
as strictly. Where one is `Any`, a stranger's bytes must first pass `count_plain`. What is signed or
stored is CBOR.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import msgspec

from ringway_overlay.codec import MAX_DEPTH, from_wire, to_wire
from ringway_overlay.errors import Malformed, TooLarge
from ringway_overlay.extensions import Extension

T = TypeVar("T")


def _write_custom(value: object) -> object:
    if type(value) is Extension:
        return msgspec.msgpack.Ext(value.code, value.text.encode())
    return to_wire(value)


def _read_extension(code: int, text: memoryview) -> Extension:
    return Extension(code, str(text, "ascii"))


pack = msgspec.msgpack.Encoder(enc_hook=_write_custom).encode

# Skipping allocates nothing, and proves that every length is true before room is made for it.
_skip = msgspec.msgpack.Decoder(msgspec.Raw).decode

# By the first byte of a value: how many bytes follow it.
_FIXED = {0xC0: 0, 0xC2: 0, 0xC3: 0, 0xCA: 4, 0xCB: 8} | {0xCC + n: 1 << n % 4 for n in range(8)}
_STRINGS = {0xC4: 1, 0xC5: 2, 0xC6: 4, 0xD9: 1, 0xDA: 2, 0xDB: 4}  # that hold the length, as below
_ARRAYS_AND_MAPS = {0xDC: 2, 0xDD: 4, 0xDE: 2, 0xDF: 4}
_SHORT_EXTENSIONS = {0xD4 + n: 1 << n for n in range(5)}  # whose length is in the first byte
_EXTENSION = 0xC7  # whose length is in the second
_SCALARS = frozenset([*range(0x80), *range(0xA0, 0xC0), *range(0xE0, 0x100), *_FIXED, *_STRINGS])


def trimmed(item: bytes) -> bytes:
    """For keeping: `pack` leaves up to half as much again allocated behind what it returns."""
    return bytes(memoryview(item))


def join(items: Sequence[bytes | msgspec.Raw]) -> bytes:
    """Make an array of items that are packed already."""
    return b"".join([array_head(len(items)), *items])


def array_head(count: int) -> bytes:
    """What goes before so many packed items, to make an array of them."""
    return b"\xdd" + count.to_bytes(4)


def unpack(data: bytes | msgspec.Raw, kind: type[T]) -> T:
    """Decode exactly one value of the given type, or raise `Malformed`."""
    try:
        _skip(data)
        value: T = _decoder_for(kind)(data)  # type: ignore[arg-type]
    except (ValueError, TypeError, msgspec.DecodeError, RecursionError) as error:
        raise Malformed(str(error)) from None
    return value


def is_scalar(data: bytes) -> bool:
    """Whether it starts with a value that has no parts, and so needs no `count_plain`."""
    return data[0] in _SCALARS


def count_plain(data: bytes, most: int) -> int:
    """How many values decoding would make. It refuses what `codec` would, before anything is built.

    That cannot wait: keys that are arrays can be made to collide, for seconds of work.
    """
    at, left, is_map = 0, 1, False
    outer: list[tuple[int, bool]] = []
    for count in range(1, most + 1):
        if at >= len(data):
            raise Malformed("the message is cut short")
        head, inner, is_key = data[at], 0, is_map and left % 2 == 0
        at, left = at + 1, left - 1
        if 0xA0 <= head < 0xC0:
            at += head & 31
        elif width := _STRINGS.get(head):
            at += width + int.from_bytes(data[at : at + width])
        elif is_key:
            raise Malformed("a key is text or bytes")
        elif 0x80 <= head < 0xA0:
            inner = head & 15
        elif width := _ARRAYS_AND_MAPS.get(head):
            at, inner = at + width, int.from_bytes(data[at : at + width])
        elif head in _FIXED:
            at += _FIXED[head]
        elif head == _EXTENSION or head in _SHORT_EXTENSIONS:
            at = _skip_extension(data, at, len(outer))
        elif 0x80 <= head < 0xE0:
            raise Malformed("no extension type is that long")
        if inner:
            outer.append((left, is_map))
            if len(outer) > MAX_DEPTH:
                raise Malformed(f"values nest at most {MAX_DEPTH} deep")
            is_map = head < 0x90 or head >= 0xDE
            left = inner * (1 + is_map)
        while not left:
            if not outer:
                return count
            left, is_map = outer.pop()
    raise TooLarge(f"a message has at most {most:,} items")


def _skip_extension(data: bytes, at: int, depth: int) -> int:
    if not (length := _SHORT_EXTENSIONS.get(data[at - 1])):
        at, length = at + 1, int.from_bytes(data[at : at + 1])
    if data[at : at + 1] == b"\xff":  # msgspec would decode it without asking `_read_extension`
        raise Malformed("MessagePack's own timestamps are not allowed")
    if depth == MAX_DEPTH:  # in CBOR, a tag is a level too
        raise Malformed(f"values nest at most {MAX_DEPTH} deep")
    return at + 1 + length


@functools.cache
def _decoder_for(kind: Any) -> Callable[[bytes | msgspec.Raw], Any]:
    return msgspec.msgpack.Decoder(kind, dec_hook=from_wire, ext_hook=_read_extension).decode
