"""Serving calls: the `Service` that a program holds, and its lease in the directory."""

import logging
import operator
from dataclasses import dataclass, field
from types import TracebackType
from typing import Self

import trio

from ringway.calls import protocol
from ringway.calls.executor import CallExecutor, ReplyChannels
from ringway.calls.handlers import as_handler
from ringway.calls.protocol import CALL, SERVE, SERVERS
from ringway.content import check_name
from ringway.directory import DIRECTORY_SERVICE, Lease, LeasePolicy, slots_for
from ringway.permissions import Permission
from ringway.service import PeerContext
from ringway_overlay import codec
from ringway_overlay.access import Chain
from ringway_overlay.errors import BadInput, Denied, Error, Unavailable
from ringway_overlay.rpc import Stream
from ringway_overlay.tasks import EndpointClosed

DEFAULT_CONCURRENCY = 100  # calls that a service runs at once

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
    """A peer's serving side. It keeps each service's lease, and routes attempts to its executor."""

    def __init__(self, context: PeerContext) -> None:
        self._context = context
        self._directory = context.service(DIRECTORY_SERVICE)
        self._services: dict[int, _OpenService] = {}  # by the number of the lease
        self._channels: ReplyChannels = {}
        if holder := self._directory.server:
            holder.serve_searchable(SERVERS, LeasePolicy(self._admit_name, operator.eq))
        context.rpc.serve_stream(protocol.CALL_STREAM, self._on_attempt)
        context.trust.on_change.append(self._on_trust_change)

    async def open(self, executor: CallExecutor) -> _OpenService:
        """Register a service, and return once any caller can find it."""

        def on_round() -> None:
            if refusal := lease.refusal:
                self.end(service, refusal)

        self._require_right(name := executor.name)
        lease = self._directory.lease(SERVERS, slots_for(name), codec.encode(name), on_round)
        service = self._services[lease.number] = _OpenService(executor, lease)
        try:
            await lease.wait_until_stored()
        except BaseException as error:
            self.end(service)
            executor.cancel_all()
            if isinstance(error, EndpointClosed):
                self._require_right(name)  # a lost right closes the peer, and is the better error
            raise
        service.unwatched = True
        return service

    def end(self, service: _OpenService, error: Error | None = None) -> None:
        """Take no more calls for a service. Those that have a slot run on."""
        if self._services.pop(service.lease.number, None):
            service.lease.close()
            service.executor.limiter.refuse_waiting()
            service.error = error
            service.ended.set()
            if error and service.unwatched and not isinstance(error, EndpointClosed):
                _log.warning("%s is no longer served: %s", service.executor.name, error)

    def close(self) -> None:
        for service in list(self._services.values()):
            self.end(service, EndpointClosed())

    def _admit_name(self, right: str, chain: Chain, content: bytes) -> str:
        """As a directory holder: the name in a lease or a search, if the chain has the right."""
        check_name(name := codec.decode(content, str))
        Permission.shown(chain, right, self._context.budgets).require_name(name)
        return name

    async def _on_attempt(self, stream: Stream, reserve: protocol.Reserve) -> None:
        caller, name = stream.remote, reserve.name
        check_name(name)
        Permission.shown(caller.chain, CALL, self._context.budgets).require_name(name)
        if reserve.resume is not None:
            key = caller.id, caller.incarnation, name, reserve.resume
            if key not in self._channels:
                raise Unavailable("it no longer has the call")
            await self._channels[key].resume(stream)
        elif (service := self._services.get(reserve.service)) and service.executor.name == name:
            await service.executor.serve(stream, self._channels)
        else:
            stream.send_nowait(codec.encode(protocol.Declined()))

    def _require_right(self, name: str) -> None:
        Permission.of(self._context.trust.require(), SERVE).require_name(name)

    def _on_trust_change(self) -> None:
        for service in list(self._services.values()):
            try:
                self._require_right(service.executor.name)
            except Denied as denial:
                self.end(service, denial)


class Service:
    """Once its `async with` is entered, any call that is made afterwards can find it.

    Leaving normally or by `sys.exit` finishes the calls it has accepted. Other ways cancel them.
    """

    def __init__(
        self,
        server: CallServer,
        name: str,
        handler: object,
        concurrency: int,
        *,
        idempotent: bool,
        verbatim: bool,
    ) -> None:
        check_name(name)
        if type(concurrency) is not int or not 1 <= concurrency <= protocol.MAX_CONCURRENCY:
            raise BadInput(f"concurrency is a whole number from 1 to {protocol.MAX_CONCURRENCY:,}")
        if not (isinstance(idempotent, bool) and isinstance(verbatim, bool)):
            raise BadInput("idempotent and verbatim are True or False")
        self._server = server
        self._executor = CallExecutor(
            name, as_handler(handler), concurrency, idempotent=idempotent, verbatim=verbatim
        )
        self._open: _OpenService | None = None

    async def __aenter__(self) -> Self:
        if self._open:
            raise BadInput("a service can be entered only once")
        self._open = await self._server.open(self._executor)
        return self

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        assert self._open, "entered before"
        self._server.end(self._open)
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
