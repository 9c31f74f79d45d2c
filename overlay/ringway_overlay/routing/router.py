"""What services see of routing, on a host and on a client alike."""

import contextlib
from collections.abc import Iterable
from random import Random
from typing import Protocol

import trio

from ringway_overlay.errors import Unavailable
from ringway_overlay.identity import Id
from ringway_overlay.link import Contact, OnOverdue
from ringway_overlay.routing.geometry import Reply, Request, Snapshot
from ringway_overlay.routing.messages import SNAPSHOT, Route
from ringway_overlay.rpc import Method, Rpc
from ringway_overlay.tasks import Future, open_nursery

LOOKUP_TIMEOUT = 20.0  # for a lookup with all its retries

_SNAPSHOT_TIMEOUT = 2.0
_MAX_SNAPSHOTS_IN_FLIGHT = 64


class Router(Protocol):
    @property
    def random(self) -> Random:
        """The world's randomness."""

    @property
    def cut_off(self) -> bool:
        """Whether this is a host that has lost contact with all the others."""

    async def lookup(self, key: Id) -> Route: ...

    async def holders(self, key: Id, count: int) -> list[Contact]:
        """The live hosts that rank first for a key, owner first: fewer, in a small network."""

    def known_hosts(self) -> list[Contact]:
        """Some hosts that were alive lately, whose addresses a ticket can carry."""

    def attached_host(self) -> Contact | None:
        """The host that a client is attached to; a host has none.

        It changes only once that host is dead. The host is pinged for as long as this is called.
        """

    async def call(
        self,
        to: Contact,
        method: Method[Request, Reply],
        request: Request,
        on_overdue: OnOverdue | None = None,
    ) -> Reply:
        """Call a host. Another host gives up as soon as the overlay has found that one dead."""

    def start(
        self,
        to: Contact,
        method: Method[Request, Reply],
        request: Request,
        on_overdue: OnOverdue | None = None,
    ) -> Future[Reply]:
        """As `call`, with no task. It cannot be cancelled, so it is for calls that end soon."""


class Ask(Protocol):
    """A call between hosts that raises `Unreachable` once its target is known to be dead."""

    async def __call__(
        self,
        to: Contact,
        method: Method[Request, Reply],
        request: Request,
        on_overdue: OnOverdue | None = None,
    ) -> Reply: ...


async def survey(rpc: Rpc, starts: Iterable[Contact]) -> list[Snapshot]:
    """The table of every host that answers, found by following the tables themselves."""
    async with open_nursery() as nursery:
        crawl = _Crawl(rpc, nursery)
        crawl.visit(starts)
    return sorted(crawl.snapshots, key=lambda snapshot: snapshot.host.id)


class _Crawl:
    """One survey. As closures, its methods would form a cycle that kept every table alive."""

    def __init__(self, rpc: Rpc, nursery: trio.Nursery) -> None:
        self.snapshots: list[Snapshot] = []
        self._rpc = rpc
        self._nursery = nursery
        self._seen: set[Id] = set()
        self._limit = trio.CapacityLimiter(_MAX_SNAPSHOTS_IN_FLIGHT)

    def visit(self, hosts: Iterable[Contact]) -> None:
        for host in hosts:
            if host.id not in self._seen:
                self._seen.add(host.id)
                self._nursery.start_soon(self._fetch, host)

    async def _fetch(self, host: Contact) -> None:
        async with self._limit:
            with contextlib.suppress(Unavailable), trio.move_on_after(_SNAPSHOT_TIMEOUT):
                self.snapshots.append(snapshot := await self._rpc.call(host, SNAPSHOT, None))
                self.visit(snapshot.contacts())
