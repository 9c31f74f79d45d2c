"""The mailboxes of which a host is the steward, and their upkeep while nobody asks for anything."""

import contextlib
import functools
from collections.abc import Hashable
from typing import NoReturn

import trio

from ringway.mailbox.definition import shard_for
from ringway.mailbox.hosting import ledger
from ringway.mailbox.hosting.postbox import Postbox
from ringway.mailbox.hosting.registry import Entry, Registry
from ringway.placement import Elsewhere
from ringway.store.desk import Behind, Redirect
from ringway.store.hosting import Seat, Service
from ringway.store.shard import Vector
from ringway_overlay.errors import Unavailable

_ROUND = 5.0
_PURGED_AT_ONCE = 1024


class Postboxes:
    def __init__(self, service: Service, registry: Registry) -> None:
        self._service = service
        self._site = service.site
        self._registry = registry
        self._postboxes: dict[str, Postbox] = {}
        self._purged: dict[str, Hashable] = {}

    async def seated(self, entry: Entry, after: Vector | None = None) -> tuple[Postbox, Seat]:
        try:
            seat = await self._service.stewardship.seat(shard_for(entry.definition.ref.name), after)
        except Behind:
            raise Redirect(Elsewhere("no host in reach has the events before these")) from None
        return self._postbox(entry), seat

    def _postbox(self, entry: Entry) -> Postbox:
        mailbox, limits = entry.definition.ref, entry.definition.limits
        postbox = self._postboxes.get(mailbox.name)
        if not postbox or postbox.mailbox != mailbox:
            postbox = Postbox(mailbox, limits, self._site.router.random)
            self._postboxes[mailbox.name] = postbox
        postbox.limits = limits
        return postbox

    async def keep_tidy(self) -> NoReturn:
        """Events expire, and those of a removed mailbox go."""
        await self._registry.in_use.wait()
        while True:
            await trio.sleep(_ROUND)
            for name, entry in list(self._registry.entries.items()):
                seat = self._service.stewardship.held(shard_for(name))
                if entry.definition.removed or not self._site.shelf.get(shard_for(name)):
                    self._postboxes.pop(name, None)
                with contextlib.suppress(Unavailable):
                    if seat and entry is self._registry.entries.get(name):
                        await self._purge(entry, seat)
                    if seat and entry is self._registry.live(name):
                        await self._postbox(entry).tidy(seat)

    async def _purge(self, entry: Entry, seat: Seat) -> None:
        mailbox, removed = entry.definition.ref, entry.definition.removed
        if self._purged.get(mailbox.name) != (state := (mailbox, removed, seat.term)):
            remains = functools.partial(
                ledger.remains, latest=mailbox, removed=removed, most=_PURGED_AT_ONCE
            )
            start = ""
            while changes := await seat.replica.run(functools.partial(remains, start=start)):
                await seat.write(changes)
                start = changes[-1].key
            self._purged[mailbox.name] = state
