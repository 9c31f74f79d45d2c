"""The mailboxes of which a host is the primary, and their upkeep while nobody asks for anything."""

import contextlib
import functools
from collections.abc import Hashable
from typing import NoReturn

import trio

from ringway.mailbox.definition import shard_for
from ringway.mailbox.hosting import ledger
from ringway.mailbox.hosting.postbox import Postbox
from ringway.mailbox.hosting.registry import Registry, RegistryEntry
from ringway.placement import Redirect
from ringway.store.handlers import Redirected, ReplicaBehind
from ringway.store.hosting import PrimaryShard, StoreServer
from ringway.store.shard import Vector
from ringway_overlay.errors import Unavailable

_TIDY_INTERVAL = 5.0  # seconds between passes that expire events and purge removed mailboxes
_PURGED_AT_ONCE = 1024


class Postboxes:
    """A host's `Postbox` for each mailbox of which it is the primary."""

    def __init__(self, service: StoreServer, registry: Registry) -> None:
        self._service = service
        self._context = service.context
        self._registry = registry
        self._postboxes: dict[str, Postbox] = {}
        self._purged: dict[str, Hashable] = {}

    async def as_primary(
        self, entry: RegistryEntry, after: Vector | None = None
    ) -> tuple[Postbox, PrimaryShard]:
        shard = shard_for(entry.definition.ref.name)
        try:
            primary = await self._service.primaries.acquire(shard, after)
        except ReplicaBehind:
            raise Redirected(Redirect("no host in reach has the events before these")) from None
        return self._postbox(entry), primary

    def _postbox(self, entry: RegistryEntry) -> Postbox:
        mailbox, limits = entry.definition.ref, entry.definition.limits
        postbox = self._postboxes.get(mailbox.name)
        if not postbox or postbox.mailbox != mailbox:
            postbox = Postbox(mailbox, limits, self._context.router.random)
            self._postboxes[mailbox.name] = postbox
        postbox.limits = limits
        return postbox

    async def keep_tidy(self) -> NoReturn:
        """Events expire, and those of a removed mailbox go."""
        await self._registry.in_use.wait()
        while True:
            await trio.sleep(_TIDY_INTERVAL)
            for name, entry in list(self._registry.entries.items()):
                primary = self._service.primaries.held(shard_for(name))
                if entry.definition.removed or not self._context.replicas.get(shard_for(name)):
                    self._postboxes.pop(name, None)
                with contextlib.suppress(Unavailable):
                    if primary and entry is self._registry.entries.get(name):
                        await self._purge(entry, primary)
                    if primary and entry is self._registry.live(name):
                        await self._postbox(entry).tidy(primary)

    async def _purge(self, entry: RegistryEntry, primary: PrimaryShard) -> None:
        mailbox, removed = entry.definition.ref, entry.definition.removed
        if self._purged.get(mailbox.name) != (state := (mailbox, removed, primary.foreign_writes)):
            remains = functools.partial(
                ledger.remains, latest=mailbox, removed=removed, most=_PURGED_AT_ONCE
            )
            start = ""
            while changes := await primary.replica.run(functools.partial(remains, start=start)):
                await primary.write(changes)
                start = changes[-1].key
            self._purged[mailbox.name] = state
