"""A peer's way into the store: it takes each request to a client's own copy, or else to a host."""

from collections.abc import Awaitable, Callable
from typing import TypeVar

import trio

from ringway.placement import Redirect
from ringway.store.authorization import authorize
from ringway.store.host_client import HostClient, Reply, Request
from ringway.store.offline import OfflineCopies, OfflineCopy
from ringway.store.protocol import (
    DESCRIBE,
    PUT,
    BucketSettings,
    Describe,
    Description,
    Done,
    Get,
    Got,
    Peek,
    Put,
)
from ringway.store.shard import WHOLE, ShardId
from ringway_overlay.access import Chain, Trust
from ringway_overlay.errors import Unavailable
from ringway_overlay.link import Contact
from ringway_overlay.rpc import Method
from ringway_overlay.tasks import Signal

_Lookup = TypeVar("_Lookup", Get, Peek)


class StoreClient:
    def __init__(
        self, hosts: HostClient, copies: OfflineCopies | None, trust: Trust, nursery: trio.Nursery
    ) -> None:
        self.hosts = hosts
        self.server = hosts.server
        self.trust = trust
        self.trust_changed = Signal.among(trust.on_change)
        self.watches = 0  # that are open
        self._copies = copies
        self._nursery = nursery
        self._settings: dict[
            tuple[str, BucketSettings | None], BucketSettings
        ] = {}  # they never change

    @property
    def chain(self) -> Chain:
        """Raises `Denied` once it has lapsed."""
        return self.trust.require()

    async def settings(
        self, bucket: str, wanted: BucketSettings | None, *, create: bool
    ) -> BucketSettings | None:
        """Those that are recorded, which must be the wanted ones. None if there are none."""
        settings = self._settings.get((bucket, wanted))
        if self.copy_of(ShardId(bucket, WHOLE)) and (not wanted or wanted.everywhere):
            settings = BucketSettings(None)
        settings = settings or (await self.describe(Describe(bucket, wanted, create))).settings
        if settings and settings.everywhere and self._copies:
            await self._copies.use(bucket)
        return settings

    async def describe(self, request: Describe) -> Description:
        description, _ = await self.ask(DESCRIBE, request)
        if description.settings:
            self._settings[request.bucket, request.wanted] = description.settings
        return description

    async def ask(
        self,
        method: Method[Request, Reply | Redirect],
        request: Request,
        shard: ShardId | None = None,
        copies: int | None = None,
        deadline: float | None = None,
    ) -> tuple[Reply, Contact]:
        """Return an answer, and who gave it: this peer, if its own copy did."""
        await trio.lowlevel.checkpoint()
        authorize(self.chain, method, request)
        self.hosts.require_open()
        if shard and (copy := self.copy_of(shard)) and copy.can_answer(method):
            if not isinstance(answer := await copy.answer(method, request), Redirect):
                return answer, self.hosts.me
            if answer.final or not copy.sync.in_touch:
                raise Unavailable(answer.reason)
        return await self.hosts.ask(method, request, shard, copies, deadline)

    async def look_up(
        self,
        method: Method[_Lookup, Got | Redirect],
        request: _Lookup,
        copies: int | None,
        deadline: float | None = None,
    ) -> tuple[Got, Contact]:
        """As `ask`, but a glance may spare us that."""
        await trio.lowlevel.checkpoint_if_cancelled()
        if copies and (glanced := await self.hosts.fast_read(request, copies)):
            return glanced
        return await self.ask(method, request, request.target.shard, copies, deadline)

    async def put(self, request: Put, at: Contact, dedup_id: bytes | None) -> Done | Redirect:
        """Write where the peek before it was answered."""
        self.hosts.require_open()
        if at is self.hosts.me and (copy := self.copy_of(request.target.shard)):
            return await copy.answer(PUT, request)
        if dedup_id and self.server:
            return await self.server.fast_writes.send(request, at, dedup_id)
        return await self.hosts.call(PUT, request, at)

    def copy_of(self, shard: ShardId) -> OfflineCopy | None:
        return self._copies.get(shard) if self._copies else None

    def start(self, task: Callable[[], Awaitable[None]]) -> None:
        """It ends with the peer, if not before."""
        self.hosts.require_open()
        self._nursery.start_soon(task)

    async def finish(self) -> None:
        if self._copies:
            await self._copies.finish()

    def close(self) -> None:
        self.hosts.closed = True
