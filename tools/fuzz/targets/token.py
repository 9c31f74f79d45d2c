"""A session's token raises only `BadInput`, and one that is read can be written and read again."""

import base64
import zlib
from collections.abc import Iterator
from enum import IntEnum

from fuzz import fixtures, parts
from ringway.store import tokens
from ringway.store.guarantees import GUARANTEES, SessionVectors
from ringway.store.shard import WHOLE, ShardId
from ringway_overlay.errors import BadInput

_PREFIX = "ringway-session-1:"
_ROOT = fixtures.NETWORK.root
_ALL = frozenset(GUARANTEES)


class Layer(IntEnum):
    TEXT = 0
    DEFLATED = 1
    CONTENT = 2


def run(data: bytes) -> None:
    for layer, payload in parts.read(data, list(Layer)):
        try:
            past = tokens.decode(wrap(layer, payload), _ROOT, _ALL)
        except BadInput:
            continue
        assert tokens.decode(tokens.encode(past, _ROOT), _ROOT, _ALL) == past
        for shard in past.written | past.read:
            past.note_write(shard, past.before_reading(shard), past.before_writing(shard))


def wrap(layer: Layer, payload: bytes) -> str:
    if layer is Layer.TEXT:
        return parts.as_text(payload)
    deflated = zlib.compress(payload) if layer is Layer.CONTENT else payload
    return _PREFIX + base64.urlsafe_b64encode(deflated).decode().rstrip("=")


def seeds() -> Iterator[bytes]:
    vector = {b"writer 1": 7, b"writer 2": 1 << 40}
    written = {ShardId("a", 0): vector, ShardId("a", 255): {b"writer 3": 1}}
    for past in (
        SessionVectors(_ALL),
        SessionVectors(_ALL, written),
        SessionVectors(_ALL, written, {ShardId("b", WHOLE): vector}),
    ):
        text = tokens.encode(past, _ROOT)
        deflated = base64.urlsafe_b64decode(text.removeprefix(_PREFIX) + "==")
        yield parts.join((Layer.TEXT, text.encode()))
        yield parts.join((Layer.DEFLATED, deflated))
        yield parts.join((Layer.CONTENT, zlib.decompress(deflated)))
