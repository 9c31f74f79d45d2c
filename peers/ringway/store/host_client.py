"""Taking a request to a host that can answer it."""

import functools
from typing import TypeVar

import trio

from ringway.placement import REQUEST_TIMEOUT, Redirect
from ringway.service import PeerContext
from ringway.store.hosting import StoreServer
from ringway.store.protocol import Get, Got, Peek
from ringway.store.shard import ShardId
from ringway_overlay.identity import Id
from ringway_overlay.link import Contact, OnOverdue
from ringway_overlay.rpc import Method
from ringway_overlay.tasks import EndpointClosed, ExpiringSet

Request = TypeVar("Request")
Reply = TypeVar("Reply")

_AVOIDANCE_PERIOD = 60.0


class HostClient:
    def __init__(self, context: PeerContext, server: StoreServer | None) -> None:
        self.me = context.me
        self.rpc = context.rpc
        self.random = context.world.random
        self.server = server  # a host's own
        self.closed = False
        self._router = context.router
        self._locator = context.locator
        self._avoided = ExpiringSet[Id](_AVOIDANCE_PERIOD)

    async def ask(
        self,
        method: Method[Request, Reply | Redirect],
        request: Request,
        shard: ShardId | None = None,
        copies: int | None = None,
        deadline: float | None = None,
    ) -> tuple[Reply, Contact]:
        """Ask a holder of a shard that has so many copies, or else any host, until one answers."""
        attempt = functools.partial(self.call, method, request)
        deadline = deadline or trio.current_time() + REQUEST_TIMEOUT
        return await self._locator.ask(_position(shard, copies), copies or 1, attempt, deadline)

    async def fast_read(self, request: Get | Peek, copies: int) -> tuple[Got, Contact] | None:
        """The shortcut that a host has."""
        self.require_open()
        glanced = await self.server.fast_reads.read(request, copies) if self.server else None
        if glanced and isinstance(request, Peek) and self._is_avoided(glanced[1]):
            return None
        return glanced

    async def call(
        self,
        method: Method[Request, Reply | Redirect],
        request: Request,
        host: Contact,
        on_overdue: OnOverdue | None = None,
    ) -> Reply | Redirect:
        self.require_open()
        if self.server and host.id == self.me.id and self.server.answers(method):
            answer: Reply | Redirect = await self.server.answer(method, request)
            return answer
        return await self._router.call(host, method, request, on_overdue)

    def avoid(self, host: Contact, shard: ShardId, copies: int | None) -> None:
        """It has refused a write, perhaps for a full disk, so the next should go to another."""
        self._locator.demote(_position(shard, copies), host)
        self._avoided.add(host.id)

    def require_open(self) -> None:
        if self.closed:
            raise EndpointClosed()

    def _is_avoided(self, host: Contact) -> bool:
        return host.id in self._avoided


def _position(shard: ShardId | None, copies: int | None) -> Id | None:
    return shard.position if shard and copies else None
