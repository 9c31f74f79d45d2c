"""What peers ask of a tally's owner."""

from typing import Annotated, Any, cast

from msgspec import Meta

from ringway.placement import Redirect
from ringway_overlay.codec import Message
from ringway_overlay.identity import Id
from ringway_overlay.rpc import Method

TALLY = "tally"  # the right, whose scope is a pattern of names
MAX_ITEM_SIZE = 256


class AddItem(Message, frozen=True):
    name: str
    item: Annotated[bytes, Meta(max_length=MAX_ITEM_SIZE)]


def key_of(name: str) -> Id:
    return Id.of(f"tally {name}".encode())


ADD: Method[AddItem, int | Redirect]
ADD = Method("tally.add", AddItem, cast(Any, int | Redirect), right=TALLY, idempotent=True)
