"""The server's end of a call's stream: a slot, the request, the handler and the outcome."""

import contextlib
import contextvars
import math
from collections.abc import Callable
from typing import Any

import trio

from ringway.calls import protocol
from ringway.calls.concurrency import ConcurrencyLimiter, Permit
from ringway.calls.handlers import Caller, handle
from ringway.calls.protocol import Declined, Expired, Queued, Reserved, Working
from ringway.values import from_wire
from ringway_overlay import codec
from ringway_overlay.errors import afresh
from ringway_overlay.identity import Id
from ringway_overlay.link.errors import Reset
from ringway_overlay.rpc import Stream
from ringway_overlay.tasks import Signal, open_nursery

_RESERVATION_TIMEOUT = 5.0  # for which a slot is kept for a caller that has yet to choose
_TRANSFER_TIMEOUT = 120.0  # for a request to arrive, and for a reply to be taken
_RESUME_TIMEOUT = 10.0  # for a caller to come back after its link was reset


class ReplyChannel:
    """The stream to a running call's caller, which outlasts a reset of the link.

    A renewed capability replaces the link between two peers that both live. The handler then runs
    on for a while, and its caller comes back for the outcome on a new stream.
    """

    def __init__(self, stream: Stream, attempt: trio.CancelScope) -> None:
        """Any failure of the stream but a reset cancels the `attempt`."""
        self._attempt = attempt
        self._changed = Signal()
        self._is_over = False
        self._use(stream)

    async def stream(self) -> Stream:
        """The present stream. After a reset, wait for the next, and raise if none comes."""
        with trio.move_on_after(_RESUME_TIMEOUT):
            while self._stream.error:
                await self._changed.wait()
        if self._stream.error:
            raise afresh(self._stream.error)
        return self._stream

    async def resume(self, stream: Stream) -> None:
        """Go on over a new stream, and return once the call has no more use for it."""
        self._use(stream)
        while self._stream is stream and not self._is_over:
            await self._changed.wait()

    def close(self) -> None:
        self._is_over = True
        self._changed.notify()

    def _use(self, stream: Stream) -> None:
        def on_failure() -> None:
            if self._stream is stream and not isinstance(stream.error, Reset):
                self._attempt.cancel()

        self._stream = stream
        stream.when_failed(on_failure)
        self._changed.notify()


# The calls whose outcome has yet to be sent, by the caller's id and incarnation, name and number.
ReplyChannels = dict[tuple[Id, bytes, str, int], ReplyChannel]


class CallExecutor:
    """Runs the calls of one service, within its bound on concurrency.

    Each handler is a task of its own, which is cancelled at its caller's deadline.
    """

    def __init__(
        self,
        name: str,
        handler: Callable[[Any], object],
        concurrency: int,
        *,
        idempotent: bool,
        verbatim: bool,
    ) -> None:
        self.name = name
        self._handler = handler
        self._traits = idempotent, verbatim
        self._context = contextvars.copy_context()  # which handlers inherit
        self.limiter = ConcurrencyLimiter(concurrency)
        self._running = 0
        self._attempts: dict[trio.CancelScope, None] = {}
        self._ended = Signal()

    async def serve(self, stream: Stream, channels: ReplyChannels) -> None:
        """Serve one attempt. This is cancelled once the caller closes it, or is taken for dead."""
        self._attempts[attempt := trio.CancelScope()] = None
        try:
            with attempt, contextlib.ExitStack() as slot:
                permit = slot.enter_context(self.limiter.permit(stream.remote.chain.tenant))
                if not (start := await self._admit(stream, permit)):
                    linger = _RESERVATION_TIMEOUT if permit.granted else 0
                    await _deliver(stream, [codec.encode(Declined())], slot, linger)
                    return
                key = stream.remote.id, stream.remote.incarnation, self.name, start.number
                with contextlib.closing(ReplyChannel(stream, attempt)) as channel:
                    channels[key] = channel
                    try:
                        outcome = await self._perform(stream, start, channel)
                        stream = await channel.stream()
                    finally:
                        channels.pop(key, None)
                    stream.when_failed(attempt.cancel)
                    await _deliver(stream, outcome, slot, _TRANSFER_TIMEOUT)
        finally:
            del self._attempts[attempt]
            self._ended.notify()

    def cancel_all(self) -> None:
        for scope in self._attempts:
            scope.cancel()

    async def wait_until_idle(self) -> None:
        while self._attempts:
            await self._ended.wait()

    async def _admit(self, stream: Stream, permit: Permit) -> protocol.StartCall | None:
        """Reserve a slot. None if the service ended first, or the caller is too slow to start."""
        if not permit.granted:
            stream.send_nowait(codec.encode(Queued()))
            await permit.decided.wait()
        if permit.granted:
            expected = self.limiter.taken - self._running - 1
            reserved = Reserved(self._running, expected, self.limiter.count, *self._traits)
            stream.send_nowait(codec.encode(reserved))
            with trio.move_on_after(_RESERVATION_TIMEOUT):
                return await stream.expect(protocol.StartCall, protocol.MAX_CONTROL_SIZE)
        return None

    async def _perform(
        self, stream: Stream, start: protocol.StartCall, channel: ReplyChannel
    ) -> list[bytes]:
        """Receive the request and handle it. Return the messages that tell the outcome."""
        deadline = math.inf if start.timeout is None else trio.current_time() + start.timeout
        self._running += 1
        try:
            with trio.move_on_after(_TRANSFER_TIMEOUT) as transfer:
                request = from_wire(await stream.expect(protocol.Value))
            if transfer.cancelled_caught:
                return [codec.encode(Declined())]
            caller = Caller(stream.remote.id, stream.remote.chain.name)
            return await self._run(request, caller, deadline, channel)
        finally:
            self._running -= 1

    async def _run(
        self, request: object, caller: Caller, deadline: float, channel: ReplyChannel
    ) -> list[bytes]:
        """Run the handler, and send heartbeats meanwhile."""
        outcome = [codec.encode(Expired())]

        async def work() -> None:
            nonlocal outcome
            await trio.lowlevel.checkpoint_if_cancelled()
            outcome = await handle(self.name, self._handler, request, caller)
            nursery.cancel_scope.cancel()

        async with open_nursery() as nursery:
            nursery.cancel_scope.deadline = deadline  # the handler's own calls pass it on
            self._context.run(nursery.start_soon, work)
            while True:
                await trio.sleep(protocol.HEARTBEAT_INTERVAL)
                if (stream := await channel.stream()).drained:
                    stream.send_nowait(codec.encode(Working()))
        return outcome


async def _deliver(
    stream: Stream, outcome: list[bytes], slot: contextlib.ExitStack, linger: float
) -> None:
    """Send the outcome, and wait up to `linger` for the caller to close the stream.

    The slot is held while sending, which bounds the replies that wait for room. The wait keeps the
    peer from leaving before the caller has the outcome.
    """
    with trio.move_on_after(_TRANSFER_TIMEOUT):
        for message in outcome:
            await stream.send(message)
    slot.close()
    await trio.sleep(linger)
