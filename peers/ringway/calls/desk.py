"""A service's side of its callers' visits: a slot, the request, the handler, the outcome."""

import contextlib
import contextvars
import math
from collections.abc import Callable
from typing import Any

import trio

from ringway.calls.handlers import Caller, handle
from ringway.calls.lines import Line, Lines
from ringway.calls.protocol import (
    MAX_NOTICE,
    PULSE,
    Declined,
    Expired,
    Queued,
    Ready,
    Start,
    Value,
    Working,
)
from ringway.calls.slots import Slots, Turn
from ringway.values import from_wire
from ringway_overlay import codec
from ringway_overlay.link import Stream
from ringway_overlay.world import Signal, open_nursery

_KEPT = 5.0  # a slot, for a caller that has yet to choose
_TRANSFER = 120.0  # for a request to come, and for a reply to be taken


class Desk:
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
        self._slots = Slots(concurrency)
        self._running = 0
        self._visits: dict[trio.CancelScope, None] = {}
        self._ended = Signal()

    async def attend(self, stream: Stream, lines: Lines) -> None:
        """This is cancelled once the caller hangs up, or is given up for dead."""
        self._visits[visit := trio.CancelScope()] = None
        try:
            with visit, contextlib.ExitStack() as slot:
                turn = slot.enter_context(self._slots.turn(stream.remote.chain.tenant))
                if start := await self._admit(stream, turn):
                    with contextlib.closing(Line(stream, visit)) as line:
                        with lines.listing(stream.remote, self.name, start.number, line):
                            outcome = await self._perform(stream, start, line)
                            stream = await line.stream()
                        stream.when_failed(visit.cancel)
                        await _deliver(stream, outcome, slot, _TRANSFER)
                else:
                    patience = _KEPT if turn.granted else 0
                    await _deliver(stream, [codec.encode(Declined())], slot, patience)
        finally:
            del self._visits[visit]
            self._ended.notify()

    def turn_queue_away(self) -> None:
        self._slots.turn_all_away()

    def cancel_all(self) -> None:
        for scope in self._visits:
            scope.cancel()

    async def wait_until_idle(self) -> None:
        while self._visits:
            await self._ended.wait()

    async def _admit(self, stream: Stream, turn: Turn) -> Start | None:
        """None if the service ended first, or the caller is too slow."""
        if not turn.granted:
            stream.send_nowait(codec.encode(Queued()))
            await turn.decided.wait()
        if turn.granted:
            expected = self._slots.taken - self._running - 1
            ready = Ready(self._running, expected, self._slots.count, *self._traits)
            stream.send_nowait(codec.encode(ready))
            with trio.move_on_after(_KEPT):
                return await stream.expect(Start, MAX_NOTICE)
        return None

    async def _perform(self, stream: Stream, start: Start, line: Line) -> list[bytes]:
        """The messages that tell the outcome."""
        deadline = math.inf if start.timeout is None else trio.current_time() + start.timeout
        self._running += 1
        try:
            with trio.move_on_after(_TRANSFER) as patience:
                request = from_wire(await stream.expect(Value))
            if patience.cancelled_caught:
                return [codec.encode(Declined())]
            caller = Caller(stream.remote.id, stream.remote.chain.name)
            return await self._run(request, caller, deadline, line)
        finally:
            self._running -= 1

    async def _run(
        self, request: object, caller: Caller, deadline: float, line: Line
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
                await trio.sleep(PULSE)
                if (stream := await line.stream()).drained:
                    stream.send_nowait(codec.encode(Working()))
        return outcome


async def _deliver(
    stream: Stream, outcome: list[bytes], slot: contextlib.ExitStack, patience: float
) -> None:
    """The slot bounds the replies that wait for room. The peer must stay until they are taken."""
    with trio.move_on_after(_TRANSFER):
        for message in outcome:
            await stream.send(message)
    slot.close()
    await trio.sleep(patience)
