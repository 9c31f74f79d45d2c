"""The caller's end of a session: one stream to one server, which its attempts share.

A session has tasks and a timer, so that an attempt needs none. It opens with its first attempt, and
closes once it has been idle for a while.
"""

from __future__ import annotations

import functools
import math
from typing import TYPE_CHECKING

import trio

from ringway.calls import protocol
from ringway.calls.batching import BatchWriter
from ringway.calls.protocol import HEARTBEAT_INTERVAL, CallerBatch, Ended, ServerBatch, Terms
from ringway.permissions import Permission
from ringway_overlay.errors import Error, Malformed, Unavailable
from ringway_overlay.packing import unpack
from ringway_overlay.rpc import Stream
from ringway_overlay.tasks import EndpointClosed, open_background

if TYPE_CHECKING:
    from ringway.calls.attempt import CallAttempt
    from ringway.calls.server_list import KnownServer

_SILENCE_TIMEOUT = 3 * HEARTBEAT_INTERVAL  # after which an idempotent call is hedged
_PEAK_LIFETIME = 4  # times that a peak's number of calls are started, before it is forgotten


class CallerSession:
    """Items may be added to its `writer` at once. None leaves before the server shows its right."""

    def __init__(
        self, server: KnownServer, *, is_shared: bool, resume: int | None = None, delay: float = 0
    ) -> None:
        self.attempts: dict[int, CallAttempt] = {}
        self.writer = BatchWriter[protocol.CallerItem](CallerBatch)
        self.is_shared, self.is_resumed = is_shared, resume is not None
        self._server, self._context = server, server.context
        self._opening = protocol.OpenSession(
            server.name, server.listing.number, not is_shared, resume
        )
        self._stream: Stream | None = None
        self._peak = self._starts = 0  # calls under way at once, and those started since then
        self._began = self._last_message = trio.current_time()
        self._scope = trio.CancelScope()
        self._context.start(lambda: self._run(delay))
        self._context.world.timers.call_at(self._began + HEARTBEAT_INTERVAL, self._tick)

    @property
    def is_current(self) -> bool:
        """Whether new attempts may use it. A link that was replaced is about to be reset."""
        return not self._stream or self._context.rpc.is_current(self._stream)

    @property
    def has_failed(self) -> bool:
        return self._stream is not None and self._stream.error is not None

    def send_start(self, start: protocol.Start) -> None:
        """A batch takes half of the most calls that have lately been under way at once."""
        writer, calls = self.writer, len(self.attempts)
        self._starts += 1
        if calls >= self._peak or self._starts > _PEAK_LIFETIME * self._peak:
            self._peak, self._starts = calls, 0
            writer.target_size = (calls + 1) // 2
        writer.add(start, len(start.request), at_once=calls == 1)

    def remove(self, number: int, *, cancel: bool) -> None:
        if self.attempts.pop(number, None) and cancel:
            self.writer.add(protocol.Cancel(number))
        if not self.attempts and self._server.session is not self:
            self._scope.cancel()

    def retire(self) -> None:
        """Take no more attempts, and close after the last."""
        if self._server.session is self:
            self._server.session, self._server.answered_at = None, -math.inf
        if not self.attempts:
            self._scope.cancel()

    async def _run(self, delay: float) -> None:
        error: Error = EndpointClosed()
        try:
            with self._scope:
                if delay:
                    await trio.sleep(delay)
                await self._converse()
        except trio.EndOfChannel:
            error = Unavailable("the service has ended")
        except Error as failure:
            error = failure
        finally:
            attempts, self.attempts = self.attempts, {}
            self.retire()
            for attempt in attempts.values():
                if attempt.session is self:
                    attempt.on_session_failed(error)

    async def _converse(self) -> None:
        rpc, server = self._context.rpc, self._server
        owner = server.listing.owner
        with await rpc.open_stream(owner, protocol.CALL_STREAM, self._opening) as stream:
            shown = Permission.shown(stream.remote.chain, protocol.SERVE, rpc.budgets)
            shown.require_name(server.name)
            self._stream = stream
            async with open_background() as nursery:
                nursery.start_soon(self.writer.run, stream)
                await stream.receive_each(functools.partial(self._on_batch, stream))

    def _on_batch(self, stream: Stream, message: bytes) -> None:
        batch, server, attempts = unpack(message, ServerBatch), self._server, self.attempts
        server.others, server.expected = batch.others, batch.expected
        self._last_message = trio.current_time()
        for item in batch.items:
            if isinstance(item, Terms):
                server.terms = item
            elif isinstance(item, Ended):
                self._on_ended(set(item.accepted))
            elif not server.terms:
                raise Malformed("a session begins with the service's terms")
            elif (attempt := attempts.get(item.number)) and attempt.session is self:
                attempt.on_item(item, stream)
        if server.session is self:
            if self.is_current:
                server.answered_at = self._last_message
            else:
                self.retire()

    def _on_ended(self, accepted: set[int]) -> None:
        self._server.has_ended = True
        self.retire()
        for number, attempt in list(self.attempts.items()):
            if number not in accepted and attempt.session is self and not self.is_resumed:
                attempt.end(protocol.Declined(number))

    def _tick(self) -> None:
        now = trio.current_time()
        if not self.attempts and now >= self._last_message + HEARTBEAT_INTERVAL:
            self.retire()
        if self._scope.cancel_called:
            return
        if now > (self._stream.last_heard if self._stream else self._began) + _SILENCE_TIMEOUT:
            for attempt in list(self.attempts.values()):
                if attempt.session is self:
                    attempt.on_silence()
        self._context.world.timers.call_at(now + HEARTBEAT_INTERVAL, self._tick)
