"""A peer's use of retained events: storing, listing and clearing them."""

from collections.abc import Sequence
from dataclasses import dataclass

import trio
from msgspec import Raw

from ringway.content import Selector
from ringway.metadata import Metadata
from ringway.permissions import Permission
from ringway.pubsub import PUB, SUB, Event
from ringway.pubsub.hooks import RetainDenied
from ringway.pubsub.protocol import Interest, RetainedPlace
from ringway.pubsub.subscribe.queue import VALUE_OVERHEAD
from ringway.raft import GroupClients
from ringway.service import PeerContext, needs_agreement
from ringway.streams.commands import NewEvent
from ringway.streams.events import PIECES_ID_SIZE, EventHead, Pieces, split_off_data
from ringway.streams.group import EventGroupClient
from ringway.streams.retained import commands
from ringway.streams.retained.commands import RETAINED, RetainedEvent, RetainedPage
from ringway_overlay.errors import TooLarge, Unavailable
from ringway_overlay.packing import unpack

MAX_READ = 1 << 30  # by weight, for one pattern

_OVERHEAD = 600  # roughly what Python spends on an event

OpenedEvent = tuple[RetainedEvent, Event]


@dataclass
class RetainedListing:
    events: list[OpenedEvent]
    position: int  # every event up to here is listed, or was replaced or cleared


def retained_group(clients: GroupClients) -> EventGroupClient:
    return clients.of_kind(EventGroupClient, RETAINED.name, "the retained events' group")


class RetainedClient:
    """The client of retained events, which publishers and subscriptions share."""

    def __init__(self, context: PeerContext, metadata: Metadata) -> None:
        self.context, self._metadata = context, metadata
        self.is_live_only = metadata.is_live_only
        self._clients = GroupClients(context)

    async def group(self) -> EventGroupClient:
        if self.is_live_only:
            raise needs_agreement("a retained event")
        group = retained_group(self._clients)
        await self._metadata.open(group, create=RETAINED.voters)
        return group

    async def keep(self, items: Sequence[bytes]) -> list[RetainedPlace]:
        """The packed events are within the limits of one write."""
        try:
            group, result = await self.group(), commands.Retained([])
            while not result.places and result.forbidden is None:  # or pieces have gone
                command = commands.Retain([await self._upload(group, item) for item in items])
                result = await group.command(command, commands.Retained)
        except Unavailable as error:
            raise Unavailable(
                f"the event was not published, but may be retained: {error}"
            ) from None
        if result.forbidden is not None:
            subject = unpack(items[result.forbidden], EventHead).subject
            denial = RetainDenied(
                f"the retained event on {subject} is outside the filter of this capability's "
                "pub: right, which can neither replace it nor clear it"
            )
            denial.index = result.forbidden
            raise denial
        return result.places

    async def list(self, selector: Selector) -> RetainedListing:
        """In order of subject. A later page may show later events than the first."""
        Permission.of(self.context.trust.require(), SUB).require_pattern(selector.pattern)
        if self.is_live_only:
            await trio.lowlevel.checkpoint()
            return RetainedListing([], 0)
        group, interest = await self.group(), Interest.of(selector)
        listing, start, weight = None, None, 0
        while True:
            page = await group.ask(commands.ListRetained(interest, (), start), RetainedPage)
            listing = listing or RetainedListing([], page.last)
            if (opened := await self.open(page.events)) is None:
                continue
            listing.events += opened
            if (weight := weight + sum(map(weight_of, opened))) > MAX_READ:
                raise TooLarge(
                    f"the retained events of {selector} take over {MAX_READ:,} bytes of "
                    "memory: narrow the pattern or the filter"
                )
            if (start := page.next_subject) is None:
                return listing

    async def clear(self, selector: Selector) -> int:
        Permission.of(self.context.trust.require(), PUB).require_pattern(selector.pattern)
        if self.is_live_only:
            await trio.lowlevel.checkpoint()
            return 0
        group, count, step = await self.group(), 0, None
        while not step or step.next is not None:
            command = commands.Clear(Interest.of(selector), (), step.next if step else None)
            step = await group.command(command, commands.Cleared)
            count += step.count
        return count

    async def open(self, events: Sequence[RetainedEvent]) -> Sequence[OpenedEvent] | None:
        """None if a large event went while it was being read, so that they are out of date."""
        opened = []
        contents = await retained_group(self._clients).contents([each.batch for each in events])
        for retained, each in zip(events, contents, strict=True):
            if not each:
                return None
            origin = retained.batch.origin
            fields = each.subject, each.attributes, each.data, origin.id, origin.name, each.seq
            opened.append((retained, Event(*fields, retained=True)))
        return opened

    async def _upload(self, group: EventGroupClient, item: bytes) -> NewEvent:
        (item, data), pieces = split_off_data(item), None
        if data:
            pieces = Pieces(self.context.world.secret(PIECES_ID_SIZE), len(data))
            await group.upload(pieces, data, lambda: None)
        return NewEvent(unpack(item, EventHead).seq, Raw(item), pieces=pieces)


def weight_of(opened: OpenedEvent) -> int:
    retained, event = opened
    return _OVERHEAD + retained.batch.size + VALUE_OVERHEAD * len(event.attributes)
