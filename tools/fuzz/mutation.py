"""Seeded mutation that knows CBOR and MessagePack.

The decoders are native code, so coverage cannot teach a fuzzer their syntax. Changing one value
of a message, and encoding it again, gets past them.
"""

import contextlib
import io
import math
import re
from collections.abc import Iterator, Sequence
from random import Random
from typing import Any

import cbor2
from msgspec import MsgspecError, msgpack

from fuzz import parts

MAX_INPUT = 16_384

_EDGES = (0, 1, 24, 64, 256, 1200, 1 << 16, 1 << 20, 1 << 32, 1 << 53, 1 << 62, 1 << 63, 1 << 64)
_ODDITIES: tuple[object, ...] = (
    *(None, True, False, cbor2.undefined, cbor2.CBORTag(2, b"\1"), cbor2.CBORSimpleValue(0)),
    *(0.0, -0.0, 0.5, -1.0, 1e308, 5e-324, math.inf, -math.inf, math.nan),
    *("", "\0", "\u202e", "é" * 40, b"", bytes(8), bytes(32), b"\xff" * 32),
    *([], [[]], {}, {0: 0}, {"": {None: 0}}, {"": {(0,): 0}}, {"": {b"": 0.5, 0.5: b""}}),
)
_REPEATS = (2, 3, 8, 32, 33, 64, 256, 257)
_WORD = re.compile(rb"\w+|\W")


def mutants(seeds: Sequence[bytes], random: Random) -> Iterator[bytes]:
    while True:
        data = random.choice(seeds)
        for _ in range(random.choice((1, 1, 2, 4))):
            data = mutate(data, random.choice(seeds), random)
        yield data


def mutate(data: bytes, donor: bytes, random: Random) -> bytes:
    """Change one part, or bring one in from the donor."""
    ours, theirs = parts.split(data) or [(0, b"")], parts.split(donor) or [(0, b"")]
    at, gift = random.randrange(len(ours)), random.choice(theirs)
    kind, payload = ours[at]
    match random.randrange(12):
        case 0 | 1:
            ours.insert(random.randint(0, len(ours)), gift)
        case 2:
            del ours[at]
        case 3:
            ours[at] = gift[0], payload
        case 4 | 5:
            ours[at] = kind, _mutate_bytes(payload, gift[1], random)
        case _:
            ours[at] = kind, _mutate_encoded(payload, gift[1], random)
    return parts.join(*ours)[:MAX_INPUT]


def _mutate_encoded(data: bytes, donor: bytes, random: Random) -> bytes:
    source = io.BytesIO(data)
    with contextlib.suppress(cbor2.CBORError, RecursionError):
        value = cbor2.load(source)
        if source.tell() == len(data):
            return cbor2.dumps(_mutate_value(value, donor, random))
    with contextlib.suppress(MsgspecError, RecursionError, ValueError, TypeError, OverflowError):
        return msgpack.encode(_mutate_value(msgpack.decode(data), donor, random))
    return _mutate_bytes(data, donor, random)


def _mutate_value(value: Any, donor: bytes, random: Random) -> object:
    if random.random() < 0.08:
        return random.choice(_ODDITIES)
    match value:
        case bool():
            return not value
        case int():
            edge = random.choice(_EDGES)
            return random.choice((value + 1, value - 1, edge, edge - 1, -edge))
        case bytes():
            return _mutate_encoded(value, donor, random)
        case str():
            return _mutate_bytes(value.encode(), donor, random).decode(errors="ignore")
        case list() if value:
            at = random.randrange(len(value))
            if random.random() < 0.2:
                value[at : at + 1] = [value[at]] * random.choice((0, 0, 2, *_REPEATS))
            else:
                value[at] = _mutate_value(value[at], donor, random)
            return value
        case dict() if value:
            key = random.choice(list(value))
            if isinstance(key, str | bytes) and random.random() < 0.3:
                other = _mutate_value(key, donor, random)
                return value | {other if isinstance(other, str | bytes) else 0: value[key]}
            return value | {key: _mutate_value(value[key], donor, random)}
    return random.choice(_ODDITIES)


def _mutate_bytes(data: bytes, donor: bytes, random: Random) -> bytes:
    """Replace a few bytes or, for the sake of text, a few words."""
    by_word = random.random() < 0.5
    units = _WORD.findall(data) if by_word else [bytes([each]) for each in data]
    start = random.randint(0, len(units))
    stop = start + random.choice((0, 1, 1, 1, 2, 4, len(units)))
    old, words = b"".join(units[start:stop]), _WORD.findall(donor)
    at = random.randint(0, len(words))
    new = random.choice(
        (
            b"",
            random.randbytes(len(old) or 1),
            old * random.choice(_REPEATS),
            b"".join(words[at : at + 1]),
            b"".join(words[at : at + 5]),
        )
    )
    return b"".join([*units[:start], new, *units[stop:]])[:MAX_INPUT]
