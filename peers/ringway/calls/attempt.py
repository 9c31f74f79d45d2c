"""The caller's end of one stream to one server."""

import contextlib
import math
from collections.abc import Callable

import trio

from ringway.calls import protocol
from ringway.calls.errors import RemoteError
from ringway.calls.protocol import Declined, Expired
from ringway.calls.server_list import KnownServer
from ringway.permissions import Permission
from ringway.values import from_wire
from ringway_overlay import codec
from ringway_overlay.limits import Busy
from ringway_overlay.link import Left
from ringway_overlay.link.errors import Reset
from ringway_overlay.rpc import Rpc, Stream

Outcome = tuple[object] | RemoteError | Declined | Expired  # the reply, or why there is none

_SILENCE_TIMEOUT = 3 * protocol.HEARTBEAT_INTERVAL  # after which an idempotent call is hedged


class CallAttempt:
    """One try of a call at one server: `reserve`, then `start`, then `outcome`.

    `close` may come at any point. It frees the server's slot, and cancels a handler that is
    running.
    """

    def __init__(self, rpc: Rpc, name: str, server: KnownServer, number: int) -> None:
        self.server = server
        self.began = trio.current_time()
        self.has_answered = False
        self.reservation: protocol.Reserved | None = None
        self._rpc, self._name, self._number = rpc, name, number
        self._others = 0  # other callers' calls that were running when the slot was reserved
        self._stream: Stream | None = None
        self._held = contextlib.ExitStack()

    @property
    def load(self) -> tuple[float, int]:
        """The share of the server's slots in use, and then how many are reserved for others."""
        assert self.reservation, "a server tells its load with the reservation"
        running = self._others + len(self.server.attempts)
        return running / self.reservation.concurrency, self.reservation.expected

    @property
    def is_idle(self) -> bool:
        return not any(self.load)

    async def reserve(self, on_queued: Callable[[], None]) -> None:
        """Return once there is a `reservation`, or the service has ended."""
        server = self.server
        try:
            stream = await self._open(None)
            answer = await stream.expect(protocol.Admission, protocol.MAX_CONTROL_SIZE)
            self.has_answered = True
            if isinstance(answer, protocol.Queued):
                server.was_idle = False
                on_queued()
                answer = await stream.expect(protocol.Admission, protocol.MAX_CONTROL_SIZE)
        except Left:
            answer = Declined()
        if isinstance(answer, protocol.Reserved):
            self.reservation = answer
            self._others = max(0, answer.running - len(server.attempts))
            server.was_idle, server.failed_at = self.is_idle, -math.inf
        else:
            server.has_ended = True

    def mark_chosen(self) -> None:
        """Add to the server's load at once, for calls that are picking in the same instant."""
        self.server.attempts.add(self)
        self._held.callback(self.server.attempts.remove, self)

    def start(self, request: bytes) -> bool:
        """Send the request with the deadline that is in force, unless the stream has failed."""
        assert self._stream, "reserved before"
        if self._stream.error:
            return False
        left = max(0.0, trio.current_effective_deadline() - trio.current_time())
        start = protocol.StartCall(self._number, left if left < math.inf else None)
        self._stream.send_nowait(codec.encode(start), request)
        return True

    async def outcome(self, on_silence: Callable[[], None]) -> Outcome:
        """Wait for the outcome, across resets of the link. On an error the call may have run."""
        assert self._stream, "started before"
        try:
            return await _follow(self._stream, on_silence)
        except Busy:  # the server's link had no room for the request
            return Declined()
        except Reset:
            pass
        while True:
            with contextlib.suppress(Reset):
                return await _follow(await self._open(self._number), on_silence)
            await trio.sleep(protocol.HEARTBEAT_INTERVAL)

    def close(self) -> None:
        self._held.close()

    async def _open(self, resume: int | None) -> Stream:
        rpc, listing = self._rpc, self.server.listing
        opening = protocol.Reserve(self._name, listing.number, resume)
        stream = self._stream = await rpc.open_stream(listing.owner, protocol.CALL_STREAM, opening)
        self._held.enter_context(stream)
        Permission.shown(stream.remote.chain, protocol.SERVE, rpc.budgets).require_name(self._name)
        return stream


async def _follow(stream: Stream, on_silence: Callable[[], None]) -> Outcome:
    """Read the server's heartbeats until the outcome comes."""
    has_returned = False
    while True:
        with trio.move_on_after(protocol.HEARTBEAT_INTERVAL):
            if has_returned:
                return (from_wire(await stream.expect(protocol.Value)),)
            match progress := await stream.expect(protocol.Progress, protocol.MAX_CONTROL_SIZE):
                case Declined() | Expired():
                    return progress
                case protocol.Raised(type_name, message):
                    return RemoteError(type_name, message)
            has_returned = isinstance(progress, protocol.Returned)
        if trio.current_time() > stream.last_heard + _SILENCE_TIMEOUT:
            on_silence()
