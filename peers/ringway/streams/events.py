"""Events as groups store them, and as programs get them back.

A group keeps an event as its publisher packed it, in a batch with others that came with it. Large
data travels and is stored apart, in pieces, so that no entry of a Raft log holds up other groups,
and so that whoever waits for a large event can see it move.
"""

from collections.abc import Iterable, Sequence
from operator import attrgetter
from typing import Annotated, Any, Self

from msgspec import Meta, Raw
from msgspec.structs import replace

from ringway.content import Effort
from ringway.pubsub.events import MAX_DATA
from ringway.pubsub.log import ITEM, EventRecord
from ringway.pubsub.protocol import Origin, Published
from ringway.pubsub.validation import BATCH_BYTES
from ringway_overlay.codec import Message
from ringway_overlay.packing import join, pack, unpack

PIECE_SIZE = BATCH_BYTES
PIECES_ID_SIZE = 16

PiecesId = Annotated[bytes, Meta(min_length=PIECES_ID_SIZE, max_length=PIECES_ID_SIZE)]

_PIECES = attrgetter("pieces")
_DECODING_COST_PER_EVENT, _DECODING_COST_PER_BYTE = 1.5e-6, 2e-9  # seconds


class Pieces(Message, frozen=True, gc=False):
    """An event's data that is stored apart."""

    id: PiecesId  # random, so that only those who were shown the event can ask for its data
    size: Annotated[int, Meta(gt=0, le=MAX_DATA)]

    @property
    def count(self) -> int:
        return -(-self.size // PIECE_SIZE)


class StoredEvent(Message, frozen=True, gc=False):
    position: int
    item: Raw  # a `Published`, with no data if that is in pieces
    deliveries: int = 0
    delay: int = 0  # milliseconds from its batch's clock, for which mailboxes hold it back
    reason: str | None = None  # why it was last given back
    pieces: Pieces | None = None

    @property
    def size(self) -> int:
        return len(self.item) + (self.pieces.size if self.pieces else 0)


class EventBatch(Message, frozen=True, gc=False):
    """Events of one publisher that were stored together, in order of position."""

    origin: Origin
    time: int  # microseconds of Unix time, for readers. It decides nothing
    clock: int  # the group's, by which events age
    events: list[StoredEvent]

    @property
    def size(self) -> int:
        return sum(sizes_of(self.events))

    def of(self, events: list[StoredEvent]) -> Self:
        return replace(self, events=events)


class EventHead(Message, frozen=True, gc=False, tag=0):
    """As much of a `Published` as a selector looks at."""

    seq: int
    subject: str
    attributes: dict[str, Any]


def sizes_of(events: Sequence[Any]) -> list[int]:
    """Of events that have an `item` and `pieces`."""
    sizes = list(map(len, map(ITEM, events)))
    for at, pieces in with_pieces(events):
        sizes[at] += pieces.size
    return sizes


def with_pieces(events: Sequence[Any]) -> list[tuple[int, Pieces]]:
    """The places of the large events, and their data."""
    if not any(map(_PIECES, events)):
        return []
    return [(at, event.pieces) for at, event in enumerate(events) if event.pieces]


def heads_of(events: Iterable[StoredEvent | EventRecord]) -> list[EventHead]:
    return unpack(_joined(events), list[EventHead])


def contents_of(events: Iterable[StoredEvent]) -> list[Published]:
    return unpack(_joined(events), list[Published])


def cost_of_testing(event: StoredEvent, effort: Effort) -> float:
    """An estimate in seconds, which is the same on every host."""
    size = len(event.item)
    return _DECODING_COST_PER_EVENT + size * _DECODING_COST_PER_BYTE + effort.seconds(size)


def split_off_data(item: bytes) -> tuple[bytes, bytes]:
    """A packed event without its data, and the data, if that is to go in pieces."""
    if len(item) <= PIECE_SIZE or not (event := unpack(item, Published)).data:
        return item, b""
    return pack(replace(event, data=b"")), event.data


def _joined(events: Iterable[StoredEvent | EventRecord]) -> bytes:
    return join(list(map(ITEM, events)))
