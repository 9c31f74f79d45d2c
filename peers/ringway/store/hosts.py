"""Taking a request to a host that can answer it."""

import functools
from typing import TypeVar

import trio

from ringway.placement import PATIENCE, Elsewhere
from ringway.service import PeerContext
from ringway.store.hosting import Service
from ringway.store.protocol import Get, Got, Peek
from ringway.store.shard import ShardId
from ringway_overlay.identity import Id
from ringway_overlay.link import Closed, Contact, Method, OnOverdue
from ringway_overlay.tasks import ExpiringSet

Request = TypeVar("Request")
Reply = TypeVar("Reply")

_AVOIDED_FOR = 60.0


class Hosts:
    def __init__(self, context: PeerContext, service: Service | None) -> None:
        self.me = context.me
        self.calls = context.rpc
        self.random = context.world.random
        self.service = service  # a host's own
        self.closed = False
        self._router = context.router
        self._locator = context.locator
        self._avoided = ExpiringSet[Id](_AVOIDED_FOR)

    async def ask(
        self,
        method: Method[Request, Reply | Elsewhere],
        request: Request,
        shard: ShardId | None = None,
        copies: int | None = None,
        deadline: float | None = None,
    ) -> tuple[Reply, Contact]:
        """Ask a holder of a shard that has so many copies, or else any host, until one answers."""
        attempt = functools.partial(self.call, method, request)
        deadline = deadline or trio.current_time() + PATIENCE
        return await self._locator.ask(_position(shard, copies), copies or 1, attempt, deadline)

    async def glance(self, request: Get | Peek, copies: int) -> tuple[Got, Contact] | None:
        """The shortcut that a host has."""
        self.require_open()
        glanced = await self.service.glances.read(request, copies) if self.service else None
        if glanced and isinstance(request, Peek) and self._is_avoided(glanced[1]):
            return None
        return glanced

    async def call(
        self,
        method: Method[Request, Reply | Elsewhere],
        request: Request,
        host: Contact,
        on_overdue: OnOverdue | None = None,
    ) -> Reply | Elsewhere:
        self.require_open()
        if self.service and host.id == self.me.id and self.service.answers(method):
            answer: Reply | Elsewhere = await self.service.answer(method, request)
            return answer
        return await self._router.call(host, method, request, on_overdue)

    def avoid(self, host: Contact, shard: ShardId, copies: int | None) -> None:
        """It has refused a write, perhaps for a full disk, so the next should go to another."""
        self._locator.demote(_position(shard, copies), host)
        self._avoided.add(host.id)

    def require_open(self) -> None:
        if self.closed:
            raise Closed()

    def _is_avoided(self, host: Contact) -> bool:
        return host.id in self._avoided


def _position(shard: ShardId | None, copies: int | None) -> Id | None:
    return shard.position if shard and copies else None
