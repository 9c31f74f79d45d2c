"""A peer's serving: it keeps each service's lease, and hands it the visits that name it.

A service, as a program holds it.

Servers, as a holder of the directory keeps them.
"""

import logging
import operator
from dataclasses import dataclass, field
from types import TracebackType
from typing import Self

import trio

from ringway.calls.executor import CallExecutor, ReplyChannels
from ringway.calls.handlers import as_handler
from ringway.calls.protocol import (
    CALL,
    CALL_STREAM,
    MAX_CONCURRENCY,
    SERVE,
    SERVERS,
    Declined,
    Reserve,
)
from ringway.content import check_name
from ringway.directory import Directory, DirectoryServer, Lease, LeasePolicy, slots_for
from ringway.permissions import Permission
from ringway_overlay import codec
from ringway_overlay.access import Chain, Trust
from ringway_overlay.errors import BadInput, Denied, Error, Unavailable
from ringway_overlay.limits import CpuBudgets
from ringway_overlay.rpc import Rpc, Stream
from ringway_overlay.tasks import EndpointClosed

_log = logging.getLogger("ringway")


@dataclass
class _OpenService:
    """A service, for as long as it takes new calls."""

    executor: CallExecutor
    lease: Lease
    error: Error | None = None  # that ended it, unless its program did
    ended: trio.Event = field(default_factory=trio.Event)
    unwatched: bool = False  # its program would not learn of that error


class CallServer:
    def __init__(self, rpc: Rpc, directory: Directory, trust: Trust) -> None:
        self._budgets = rpc.budgets
        self._directory = directory
        self._trust = trust
        self._open_services: dict[int, _OpenService] = {}  # by the number of the lease
        self._channels = ReplyChannels()
        rpc.serve_stream(CALL_STREAM, self._on_visit)
        trust.on_change.append(self._on_trust_change)

    async def open(self, executor: CallExecutor) -> _OpenService:
        """Return once any caller can find it."""

        def on_round() -> None:
            if refusal := lease.refusal:
                self.end(service, refusal)

        self._require_right(name := executor.name)
        lease = self._directory.lease(SERVERS, slots_for(name), codec.encode(name), on_round)
        service = self._open_services[lease.number] = _OpenService(executor, lease)
        try:
            await lease.wait_until_stored()
        except BaseException as error:
            self.end(service)
            executor.cancel_all()
            if isinstance(error, EndpointClosed):
                self._require_right(name)  # which is what closed it, if it is lost
            raise
        service.unwatched = True
        return service

    def end(self, service: _OpenService, error: Error | None = None) -> None:
        if self._open_services.pop(service.lease.number, None):
            service.lease.close()
            service.executor.turn_queue_away()
            service.error = error
            service.ended.set()
            if error and service.unwatched and not isinstance(error, EndpointClosed):
                _log.warning("%s is no longer served: %s", service.executor.name, error)

    def close(self) -> None:
        for service in list(self._open_services.values()):
            self.end(service, EndpointClosed())

    async def _on_visit(self, stream: Stream, knock: Reserve) -> None:
        check_name(knock.name)
        Permission.shown(stream.remote.chain, CALL, self._budgets).require_name(knock.name)
        if knock.resume is not None:
            if not (channel := self._channels.find(stream.remote, knock.name, knock.resume)):
                raise Unavailable("it no longer has the call")
            await channel.resume(stream)
        elif (
            service := self._open_services.get(knock.service)
        ) and service.executor.name == knock.name:
            await service.executor.attend(stream, self._channels)
        else:
            stream.send_nowait(codec.encode(Declined()))

    def _require_right(self, name: str) -> None:
        Permission.of(self._trust.require(), SERVE).require_name(name)

    def _on_trust_change(self) -> None:
        for service in list(self._open_services.values()):
            try:
                self._require_right(service.executor.name)
            except Denied as denial:
                self.end(service, denial)


def hold_servers(server: DirectoryServer, budgets: CpuBudgets) -> None:
    """Keep the leases of those who may serve a name, and show them to those who may call it."""

    def admit(right: str, chain: Chain, content: bytes) -> str:
        check_name(name := codec.decode(content, str))
        Permission.shown(chain, right, budgets).require_name(name)
        return name

    server.serve_searchable(SERVERS, LeasePolicy(admit, operator.eq))


DEFAULT_CONCURRENCY = 100


class Service:
    """Once its `async with` is entered, any call that is made afterwards can find it.

    Leaving normally or by `sys.exit` finishes the calls it has accepted. Other ways cancel them.
    """

    def __init__(
        self,
        services: CallServer,
        name: str,
        handler: object,
        concurrency: int,
        *,
        idempotent: bool,
        verbatim: bool,
    ) -> None:
        check_name(name)
        if type(concurrency) is not int or not 1 <= concurrency <= MAX_CONCURRENCY:
            raise BadInput(f"concurrency is a whole number from 1 to {MAX_CONCURRENCY:,}")
        if not (isinstance(idempotent, bool) and isinstance(verbatim, bool)):
            raise BadInput("idempotent and verbatim are True or False")
        self._services = services
        self._executor = CallExecutor(
            name, as_handler(handler), concurrency, idempotent=idempotent, verbatim=verbatim
        )
        self._open: _OpenService | None = None

    async def __aenter__(self) -> Self:
        if self._open:
            raise BadInput("a service can be entered only once")
        self._open = await self._services.open(self._executor)
        return self

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        assert self._open, "entered before"
        self._services.end(self._open)
        try:
            if isinstance(error, SystemExit | None):
                await self._executor.wait_until_idle()
        finally:
            self._executor.cancel_all()
            with trio.CancelScope(shield=True):  # no handler outlives the block
                await self._executor.wait_until_idle()

    async def serve_forever(self) -> None:
        """Wait while it serves. Raises `Denied` once its right is lost."""
        if not (service := self._open):
            raise BadInput("a service serves only inside its `async with` block")
        service.unwatched = False
        try:
            await service.ended.wait()
        finally:
            service.unwatched = True
        if service.error:
            raise service.error
