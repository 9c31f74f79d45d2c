"""Making calls: at most once, unless the server says that the call is idempotent.

A call moves on to another server only if it surely did not start, or if it is idempotent. An
idempotent call does not wait until a silent server is given up: it starts at a second server too,
and takes the outcome that comes first.
"""

import math
from collections.abc import Awaitable, Callable
from typing import Any

import trio

from ringway.calls import protocol
from ringway.calls.attempt import CallAttempt
from ringway.calls.balancer import ServerPicker
from ringway.calls.errors import RemoteError
from ringway.calls.protocol import TypedInput, encode_value
from ringway.calls.server_list import KnownServer, ServerList
from ringway.content import check_name
from ringway.directory import DIRECTORY_SERVICE, slots_for
from ringway.service import PeerContext
from ringway_overlay import codec
from ringway_overlay.errors import BadInput, Error, OutcomeUnknown, Unavailable
from ringway_overlay.tasks import open_nursery

_MAX_DECLINES = 10  # by servers that the request did not reach in time, before a call gives up
_MAX_SERVER_LISTS = 1024  # names whose servers are remembered
_MAX_FINITE_TIMEOUT = 1e12  # seconds; a longer timeout counts as none


class Stub:
    """Stands for a served object: `await stub.add(1, b=2)` calls its method `add`."""

    def __init__(self, name: str, call: Callable[[object], Awaitable[Any]]) -> None:
        self._name = name
        self._call = call

    def __getattr__(self, method: str) -> Callable[..., Awaitable[Any]]:
        if method.startswith("_"):
            raise AttributeError(f"{method!r} is not public, and so is not served")

        async def invoke(*args: object, **kwargs: object) -> Any:
            return await self._call({"method": method, "args": args, "kwargs": kwargs})

        return invoke

    def __repr__(self) -> str:
        return f"<Stub for {self._name}>"


class CallClient:
    """A peer's calling side. It checks each call, and remembers the servers of the names in use."""

    def __init__(self, context: PeerContext) -> None:
        self._context = context
        self._directory = context.service(DIRECTORY_SERVICE)
        self._server_lists: dict[str, ServerList] = {}  # the least recently used is first

    async def call(self, name: str, request: object, timeout: float | None) -> object:
        await trio.lowlevel.checkpoint_if_cancelled()
        _check(name, timeout)
        (servers := self._server_list(name)).require_right()
        if timeout is None or timeout > _MAX_FINITE_TIMEOUT:
            timeout = math.inf
        return await Call(servers, _encoder(request)).run(timeout)

    def stub(self, name: str, timeout: float | None) -> Stub:
        _check(name, timeout)
        return Stub(name, lambda request: self.call(name, request, timeout))

    def _server_list(self, name: str) -> ServerList:
        if not (servers := self._server_lists.pop(name, None)):
            (slot,) = slots_for(name)
            search = self._directory.search(protocol.SERVERS, slot, codec.encode(name))
            servers = ServerList(self._context, name, search)
        self._server_lists[name] = servers
        if len(self._server_lists) > _MAX_SERVER_LISTS:
            del self._server_lists[next(iter(self._server_lists))]
        return servers


class Call:
    """One call, from server to server until it has an outcome.

    Once any server may have run the call, every failure is an `OutcomeUnknown`.
    """

    def __init__(self, servers: ServerList, encode: Callable[[bool], bytes]) -> None:
        """`encode` makes the request, for a server that is `verbatim` or one that is not."""
        self._servers = servers
        self._encode = encode
        self._under_way: list[KnownServer] = []
        self._started = 0  # how many servers may have run the call
        self._declined = 0
        self._outcome: tuple[object] | RemoteError | None = None

    async def run(self, timeout: float) -> object:
        try:
            with trio.move_on_after(timeout):
                async with open_nursery() as nursery:
                    while True:
                        await self._start(nursery)
        except Unavailable as error:
            if not self._outcome:
                raise self._failure(error) from None
        match self._outcome:
            case (reply,):
                return reply
            case RemoteError():
                raise self._outcome
        awaited = "a reply" if self._started else f"a server of {self._servers.name}"
        raise self._failure(Unavailable(f"timed out after {timeout:g} s, waiting for {awaited}"))

    def _failure(self, error: Unavailable) -> Unavailable:
        if not self._started:
            return error
        return OutcomeUnknown(
            f"the outcome of the call to {self._servers.name} is unknown: {error}"
        )

    async def _start(self, nursery: trio.Nursery) -> None:
        """Start at one server, and return if it is time to try another."""
        try:
            async with self._servers.picking:
                again = bool(self._started)
                attempt = await ServerPicker(self._servers, self._under_way, again=again).pick()
        except Unavailable:
            if not self._under_way:
                raise
            await trio.sleep(protocol.HEARTBEAT_INTERVAL)
            return
        move_on = trio.Event()
        nursery.start_soon(self._attempt, attempt, move_on, nursery.cancel_scope)
        await move_on.wait()

    async def _attempt(
        self, attempt: CallAttempt, move_on: trio.Event, call_scope: trio.CancelScope
    ) -> None:
        server = attempt.server
        self._under_way.append(server)
        try:
            await trio.lowlevel.checkpoint_if_cancelled()
            if outcome := await self._outcome_at(attempt, move_on):
                self._outcome = outcome
                call_scope.cancel()
            else:
                server.note_failure()
                move_on.set()
        finally:
            self._under_way.remove(server)
            attempt.close()

    async def _outcome_at(
        self, attempt: CallAttempt, move_on: trio.Event
    ) -> tuple[object] | RemoteError | None:
        """None if the call may go to another server."""
        reservation = attempt.reservation
        assert reservation, "the picker returns only attempts that have one"
        if not attempt.start(self._encode(reservation.verbatim)):
            return None
        self._started += 1
        try:
            outcome = await attempt.outcome(move_on.set if reservation.idempotent else lambda: None)
        except Error as error:
            self._servers.require_right()
            if reservation.idempotent:
                return None
            raise Unavailable(f"its server was lost ({error})") from None
        if isinstance(outcome, protocol.Expired):
            raise Unavailable("its server stopped it at the deadline")
        if not isinstance(outcome, protocol.Declined):
            return outcome
        self._started -= 1
        self._declined += 1
        if self._declined >= _MAX_DECLINES:
            raise Unavailable(f"the request does not reach {self._servers.name} in time")
        return None


def _check(name: str, timeout: float | None) -> None:
    check_name(name)
    if timeout is not None and not (isinstance(timeout, int | float) and timeout >= 0):
        raise BadInput(f"a timeout is a number of seconds, or None, and not {timeout!r}")


def _encoder(request: object) -> Callable[[bool], bytes]:
    if isinstance(request, TypedInput):
        return lambda verbatim: encode_value(request.data if verbatim else request.value, "request")
    encoded = encode_value(request, "request")
    return lambda _: encoded
