"""The way back to a running call's caller, which outlasts a link.

A renewed capability replaces the link between two peers that both live. The handler then runs on
for a while, and its caller comes back for the outcome on a new stream.

A service's side of its callers' visits: a slot, the request, the handler, the outcome.
"""

import contextlib
import contextvars
import math
from collections.abc import Callable, Iterator
from typing import Any

import trio

from ringway.calls.concurrency import ConcurrencyLimiter, Permit
from ringway.calls.handlers import Caller, handle
from ringway.calls.protocol import (
    HEARTBEAT_INTERVAL,
    MAX_CONTROL_SIZE,
    Declined,
    Expired,
    Queued,
    Reserved,
    StartCall,
    Value,
    Working,
)
from ringway.values import from_wire
from ringway_overlay import codec
from ringway_overlay.errors import afresh
from ringway_overlay.identity import Id
from ringway_overlay.link import Remote
from ringway_overlay.link.errors import Reset
from ringway_overlay.rpc import Stream
from ringway_overlay.tasks import Signal, open_nursery

_RESUME_TIMEOUT = 10.0


class ReplyChannel:
    def __init__(self, stream: Stream, attempt: trio.CancelScope) -> None:
        """Any failure but a reset cancels the `visit`."""
        self._visit = attempt
        self._changed = Signal()
        self._is_over = False
        self._use(stream)

    async def stream(self) -> Stream:
        """The present one. After a reset it waits for the next, and raises if none comes."""
        with trio.move_on_after(_RESUME_TIMEOUT):
            while self._stream.error:
                await self._changed.wait()
        if self._stream.error:
            raise afresh(self._stream.error)
        return self._stream

    async def resume(self, stream: Stream) -> None:
        """Lend it a stream, for as long as it has a use for that."""
        self._use(stream)
        while self._stream is stream and not self._is_over:
            await self._changed.wait()

    def close(self) -> None:
        self._is_over = True
        self._changed.notify()

    def _use(self, stream: Stream) -> None:
        def on_failure() -> None:
            if self._stream is stream and not isinstance(stream.error, Reset):
                self._visit.cancel()

        self._stream = stream
        stream.when_failed(on_failure)
        self._changed.notify()


class ReplyChannels:
    """Those of the calls whose outcome has yet to be sent."""

    def __init__(self) -> None:
        self._channels: dict[tuple[Id, bytes, str, int], ReplyChannel] = {}

    @contextlib.contextmanager
    def listing(
        self, caller: Remote, name: str, number: int, channel: ReplyChannel
    ) -> Iterator[None]:
        self._channels[key := (caller.id, caller.incarnation, name, number)] = channel
        try:
            yield
        finally:
            self._channels.pop(key, None)

    def find(self, caller: Remote, name: str, number: int) -> ReplyChannel | None:
        return self._channels.get((caller.id, caller.incarnation, name, number))


_RESERVATION_TIMEOUT = 5.0  # a slot, for a caller that has yet to choose
_TRANSFER_TIMEOUT = 120.0  # for a request to come, and for a reply to be taken


class CallExecutor:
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
        self._limiter = ConcurrencyLimiter(concurrency)
        self._running = 0
        self._attempts: dict[trio.CancelScope, None] = {}
        self._ended = Signal()

    async def attend(self, stream: Stream, channels: ReplyChannels) -> None:
        """This is cancelled once the caller hangs up, or is given up for dead."""
        self._attempts[attempt := trio.CancelScope()] = None
        try:
            with attempt, contextlib.ExitStack() as slot:
                permit = slot.enter_context(self._limiter.permit(stream.remote.chain.tenant))
                if start := await self._admit(stream, permit):
                    with contextlib.closing(ReplyChannel(stream, attempt)) as channel:
                        with channels.listing(stream.remote, self.name, start.number, channel):
                            outcome = await self._perform(stream, start, channel)
                            stream = await channel.stream()
                        stream.when_failed(attempt.cancel)
                        await _deliver(stream, outcome, slot, _TRANSFER_TIMEOUT)
                else:
                    patience = _RESERVATION_TIMEOUT if permit.granted else 0
                    await _deliver(stream, [codec.encode(Declined())], slot, patience)
        finally:
            del self._attempts[attempt]
            self._ended.notify()

    def turn_queue_away(self) -> None:
        self._limiter.turn_all_away()

    def cancel_all(self) -> None:
        for scope in self._attempts:
            scope.cancel()

    async def wait_until_idle(self) -> None:
        while self._attempts:
            await self._ended.wait()

    async def _admit(self, stream: Stream, permit: Permit) -> StartCall | None:
        """None if the service ended first, or the caller is too slow."""
        if not permit.granted:
            stream.send_nowait(codec.encode(Queued()))
            await permit.decided.wait()
        if permit.granted:
            expected = self._limiter.taken - self._running - 1
            ready = Reserved(self._running, expected, self._limiter.count, *self._traits)
            stream.send_nowait(codec.encode(ready))
            with trio.move_on_after(_RESERVATION_TIMEOUT):
                return await stream.expect(StartCall, MAX_CONTROL_SIZE)
        return None

    async def _perform(
        self, stream: Stream, start: StartCall, channel: ReplyChannel
    ) -> list[bytes]:
        """The messages that tell the outcome."""
        deadline = math.inf if start.timeout is None else trio.current_time() + start.timeout
        self._running += 1
        try:
            with trio.move_on_after(_TRANSFER_TIMEOUT) as patience:
                request = from_wire(await stream.expect(Value))
            if patience.cancelled_caught:
                return [codec.encode(Declined())]
            caller = Caller(stream.remote.id, stream.remote.chain.name)
            return await self._run(request, caller, deadline, channel)
        finally:
            self._running -= 1

    async def _run(
        self, request: object, caller: Caller, deadline: float, channel: ReplyChannel
    ) -> list[bytes]:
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
                await trio.sleep(HEARTBEAT_INTERVAL)
                if (stream := await channel.stream()).drained:
                    stream.send_nowait(codec.encode(Working()))
        return outcome


async def _deliver(
    stream: Stream, outcome: list[bytes], slot: contextlib.ExitStack, patience: float
) -> None:
    """The slot bounds the replies that wait for room. The peer must stay until they are taken."""
    with trio.move_on_after(_TRANSFER_TIMEOUT):
        for message in outcome:
            await stream.send(message)
    slot.close()
    await trio.sleep(patience)
