"""The side that every peer has."""

from ringway.content import check_subject
from ringway.service import PeerContext
from ringway.tally.protocol import ADD, MAX_ITEM_SIZE, AddItem, key_of
from ringway_overlay.errors import TooLarge


class TallyClient:
    def __init__(self, context: PeerContext) -> None:
        self.items_added = 0
        self._context = context

    async def add(self, name: str, item: bytes) -> int:
        check_subject(name)
        if len(item) > MAX_ITEM_SIZE:
            raise TooLarge(f"a tally's item has at most {MAX_ITEM_SIZE} bytes")
        count = await self._context.ask(ADD, AddItem(name, item), key_of(name), copies=1)
        self.items_added += 1
        return count
