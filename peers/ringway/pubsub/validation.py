"""Decoding and checking the events that another peer sends.

The sender may be a client, so decoding is bounded in time and memory, and the sender's tenant pays
for a large message.
"""

from collections.abc import Callable, Sequence
from typing import TypeVar, cast

from msgspec import Raw

from ringway.content import check_subject
from ringway.permissions import Permission
from ringway.pubsub.events import check_attributes
from ringway.pubsub.protocol import EVENT_TAG, PUB, Batch, Gap, Published
from ringway.values import count_plain_values, unwrap
from ringway_overlay.errors import Malformed
from ringway_overlay.limits import CpuBudgets
from ringway_overlay.limits.stream_memory import SMALL_MESSAGE
from ringway_overlay.link import Remote
from ringway_overlay.packing import count_plain, join, unpack
from ringway_overlay.rpc.stream import ITEM_COST, MAX_ITEMS

Item = TypeVar("Item")
Charge = Callable[[int], None]

MAX_EVENTS = 1024  # events that are stored in one write
BATCH_BYTES = 256 << 10  # their total size, unless there is only one event

_COST_PER_EVENT, _COST_PER_BYTE = 5e-6, 0.005e-6  # seconds


_Scalar = str | int | float | bool | None
_Depth1 = _Scalar | list[_Scalar] | dict[str, _Scalar]
_Depth2 = _Scalar | list[_Depth1] | dict[str, _Depth1]
_Depth3 = _Scalar | list[_Depth2] | dict[str, _Depth2]
_Depth4 = _Scalar | list[_Depth3] | dict[str, _Depth3]


class _PlainEvent(Published, frozen=True, tag=EVENT_TAG):
    """The usual event, which JSON could hold. It has no `Any`, so the decoder checks all of it."""

    attributes: dict[str, _Depth4]


_PlainBatch = list[_PlainEvent | Gap]


def read_batch(message: bytes, kind: type[list[Item]], charge_for: Charge) -> list[Item]:
    """The items of a batch, in a form that a relay can pack again."""
    return cast("list[Item]", _read_plain(message)) or _read_any(message, kind, charge_for)


def read_for_program(message: bytes, charge_for: Charge) -> tuple[Batch, int]:
    """The items as a program gets them, and the number of values in their attributes."""
    if plain := _read_plain(message):
        maps = [item.attributes for item in plain if type(item) is _PlainEvent]
        return cast("Batch", plain), count_plain_values(maps, len(message)) or 0
    batch = _read_any(message, Batch, charge_for)
    return batch, unwrap(item.attributes for item in batch if isinstance(item, Published))


def validate_events(
    items: Sequence[Raw], publisher: Remote, budgets: CpuBudgets
) -> list[Published]:
    """Decode the events that a publisher asks a host to store, or raise if any is not allowed."""
    size, tenant = sum(map(len, items)), publisher.chain.tenant
    if len(items) > 1 and size > BATCH_BYTES:
        raise Malformed(f"a batch of several events has at most {BATCH_BYTES:,} bytes")
    budgets.spend(tenant, len(items) * _COST_PER_EVENT + size * _COST_PER_BYTE)
    message = join(items)
    events = read_batch(message, list[Published], lambda n: budgets.spend(tenant, n * ITEM_COST))
    permission = Permission.shown(publisher.chain, PUB, budgets)
    if Gap in map(type, events):
        raise Malformed("only events are stored")
    for subject in dict.fromkeys([event.subject for event in events]):
        check_subject(subject)
    if len(items) == 1:  # since a batch of several is smaller than the limit
        check_attributes(size - len(events[0].data))
    for event in () if permission.unlimited else events:
        permission.require_event(event.subject, event.attributes)
    return events


def _read_plain(message: bytes) -> _PlainBatch | None:
    try:
        return unpack(message, _PlainBatch) if len(message) <= SMALL_MESSAGE else None
    except Malformed:
        return None


def _read_any(message: bytes, kind: type[list[Item]], charge_for: Charge) -> list[Item]:
    counted = min(len(message), MAX_ITEMS)  # what is charged if counting refuses the message
    try:
        counted = count_plain(message, MAX_ITEMS)
    finally:
        if len(message) > SMALL_MESSAGE:
            charge_for(counted)
    return unpack(message, kind)
