"""A peer's way into the store: it takes each request to a client's own copy, or else to a host."""

from collections.abc import Awaitable, Callable
from typing import TypeVar

import trio

from ringway.placement import Elsewhere
from ringway.store.admission import admit
from ringway.store.hosts import Hosts, Reply, Request
from ringway.store.offline import Copies, Copy
from ringway.store.protocol import (
    DESCRIBE,
    PUT,
    Describe,
    Description,
    Done,
    Get,
    Got,
    Peek,
    Put,
    Settings,
)
from ringway.store.shard import WHOLE, ShardId
from ringway_overlay.access import Chain, Trust
from ringway_overlay.errors import Unavailable
from ringway_overlay.link import Contact, Method
from ringway_overlay.world import Signal

_Lookup = TypeVar("_Lookup", Get, Peek)


class Store:
    def __init__(
        self, hosts: Hosts, copies: Copies | None, trust: Trust, nursery: trio.Nursery
    ) -> None:
        self.hosts = hosts
        self.service = hosts.service
        self.trust = trust
        self.trust_changed = Signal.among(trust.on_change)
        self.watches = 0  # that are open
        self._copies = copies
        self._nursery = nursery
        self._settings: dict[tuple[str, Settings | None], Settings] = {}  # they never change

    @property
    def chain(self) -> Chain:
        """Raises `Denied` once it has lapsed."""
        return self.trust.require()

    async def settings(
        self, bucket: str, wanted: Settings | None, *, create: bool
    ) -> Settings | None:
        """Those that are recorded, which must be the wanted ones. None if there are none."""
        settings = self._settings.get((bucket, wanted))
        if self.copy_of(ShardId(bucket, WHOLE)) and (not wanted or wanted.everywhere):
            settings = Settings(None)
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
        method: Method[Request, Reply | Elsewhere],
        request: Request,
        shard: ShardId | None = None,
        copies: int | None = None,
        deadline: float | None = None,
    ) -> tuple[Reply, Contact]:
        """Return an answer, and who gave it: this peer, if its own copy did."""
        await trio.lowlevel.checkpoint()
        admit(self.chain, method, request)
        self.hosts.require_open()
        if shard and (copy := self.copy_of(shard)) and copy.can_answer(method):
            if not isinstance(answer := await copy.answer(method, request), Elsewhere):
                return answer, self.hosts.me
            if answer.final or not copy.tether.in_touch:
                raise Unavailable(answer.reason)
        return await self.hosts.ask(method, request, shard, copies, deadline)

    async def look_up(
        self,
        method: Method[_Lookup, Got | Elsewhere],
        request: _Lookup,
        copies: int | None,
        deadline: float | None = None,
    ) -> tuple[Got, Contact]:
        """As `ask`, but a glance may spare us that."""
        await trio.lowlevel.checkpoint_if_cancelled()
        if copies and (glanced := await self.hosts.glance(request, copies)):
            return glanced
        return await self.ask(method, request, request.terms.shard, copies, deadline)

    async def put(self, request: Put, at: Contact, memory: bytes | None) -> Done | Elsewhere:
        """Write where the peek before it was answered."""
        self.hosts.require_open()
        if at is self.hosts.me and (copy := self.copy_of(request.terms.shard)):
            return await copy.answer(PUT, request)
        if memory and self.service:
            return await self.service.dispatches.send(request, at, memory)
        return await self.hosts.call(PUT, request, at)

    def copy_of(self, shard: ShardId) -> Copy | None:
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
