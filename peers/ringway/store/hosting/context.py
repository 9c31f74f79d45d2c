"""What the parts of a host's store share."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import TypeVar

import trio

from ringway.placement import HolderHints, KnownHosts
from ringway.store.shard import Copier, ReplicaSet
from ringway_overlay.errors import Error, Unavailable
from ringway_overlay.link import Contact, OnOverdue
from ringway_overlay.routing import HostRouter
from ringway_overlay.rpc import Method, Rpc
from ringway_overlay.tasks import EndpointClosed

Request = TypeVar("Request")
Reply = TypeVar("Reply")


async def call_host(
    router: HostRouter,
    to: Contact,
    method: Method[Request, Reply],
    request: Request,
    on_overdue: OnOverdue | None = None,
) -> Reply:
    """Whatever is wrong with another host or its answer, it is only unavailable to us."""
    try:
        return await router.call(to, method, request, on_overdue)
    except Unavailable:
        raise
    except Error as error:
        raise Unavailable(f"host {to}: {error}") from None


@dataclass
class StoreContext:
    rpc: Rpc
    router: HostRouter
    replicas: ReplicaSet
    copier: Copier
    known_hosts: KnownHosts
    hints: HolderHints
    nursery: trio.Nursery
    leaving: bool = False

    @property
    def me(self) -> Contact:
        return self.router.geometry.me

    @property
    def is_closed(self) -> bool:
        """Calls may still arrive once the store has closed."""
        return self.nursery.cancel_scope.cancel_called

    async def call(
        self,
        to: Contact,
        method: Method[Request, Reply],
        request: Request,
        on_overdue: OnOverdue | None = None,
    ) -> Reply:
        return await call_host(self.router, to, method, request, on_overdue)

    def start(self, task: Callable[[], Awaitable[object]]) -> None:
        if self.is_closed:
            raise EndpointClosed()
        self.nursery.start_soon(task)
