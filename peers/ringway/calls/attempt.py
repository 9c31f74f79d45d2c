"""One try of a call at one server, as its caller sees it. It has no task: its session drives it."""

import math
from collections.abc import Callable

import trio
from msgspec import Raw

from ringway.calls import protocol
from ringway.calls.errors import RemoteError
from ringway.calls.protocol import Declined, Expired, Full, Returned, decode_value
from ringway.calls.server_list import KnownServer
from ringway.calls.session import CallerSession
from ringway_overlay.errors import Error
from ringway_overlay.limits import Busy
from ringway_overlay.link.errors import Reset
from ringway_overlay.rpc import Stream
from ringway_overlay.tasks import EndpointClosed

# The reply, or why there is none. With any `Error`, an attempt that has started may have run.
Result = tuple[object] | Error | Declined | Full | Expired


class CallAttempt:
    """Perhaps `reserve`, and then `start`. It calls `on_change` at each step, up to its `result`.

    `close` may come at any point. It frees the server's slot, and cancels a handler that is
    running.
    """

    # What most attempts never change is left to the class, which makes them quicker to build.
    has_answered = has_started = is_silent = False
    expected: int | None = None  # once it has a slot: for how many others the server keeps one
    result: Result | None = None
    _others = 0  # other callers' calls that were running when the slot was reserved
    _origin: CallerSession | None = None  # which holds a large reply until it is fetched

    def __init__(
        self, server: KnownServer, session: CallerSession, on_change: "OnChange", number: int
    ) -> None:
        self.server, self.on_change = server, on_change
        self.session: CallerSession | None = session  # until it is closed
        self._number = number
        session.attempts[number] = self

    @property
    def load(self) -> tuple[float, int]:
        """The share of the server's slots in use, and then how many are reserved for others."""
        assert self.server.terms, "a session begins with them"
        running = self._others + self.server.started
        return running / self.server.terms.concurrency, self.expected or 0

    @property
    def is_reserved(self) -> bool:
        """Whether it has a slot, in a session that can still carry the request."""
        return self.expected is not None and bool(self.session and not self.session.has_failed)

    @property
    def is_idle(self) -> bool:
        return not any(self.load)

    def reserve(self) -> None:
        assert self.session, "it is open"
        self.session.writer.add(protocol.Reserve(self._number))

    def start(self, request: bytes, deadline: float) -> None:
        session, number = self.session, self._number
        assert session, "it is open"
        self.has_started = True
        self.server.started += 1
        left = None if deadline == math.inf else max(0.0, deadline - trio.current_time())
        if not session.is_shared:
            session.writer.add(protocol.Announce(number, left), at_once=True)
        start = protocol.Start(number, Raw(request), left, self.expected is not None)
        session.send_start(start)

    def close(self) -> None:
        if session := self.session:
            self.session = None
            self.server.started -= self.has_started
            session.remove(self._number, cancel=self.result is None)
            if self._origin:
                self._origin.remove(self._number, cancel=True)

    def end(self, result: Result) -> None:
        self.result = result
        self.close()
        self.on_change(self)

    def on_item(self, item: protocol.ServerItem, stream: Stream) -> None:
        if not self.has_started:
            self._on_admission(item)
        elif type(item) is Returned:
            self.end((decode_value(item.reply, stream),))
        elif isinstance(item, protocol.Raised):
            self.end(RemoteError(item.type_name, item.message))
        elif isinstance(item, Declined | Full | Expired):
            self.end(item)
        elif isinstance(item, protocol.LargeReply) and not self._origin:
            self._origin = self.session
            self._resume(0)

    def on_silence(self) -> None:
        if self.has_started and not self.is_silent:
            self.is_silent = True
            self.on_change(self)

    def on_session_failed(self, error: Error) -> None:
        """A renewed capability resets the link between two peers that both live."""
        session = self.session
        assert session, "it is open"
        if not (self.has_started and isinstance(error, Reset | Busy)):
            self.end(error)
        elif isinstance(error, Busy) and not (session.is_shared or session.is_resumed):
            self.end(Declined(self._number))  # the server's link had no room for the request
        else:
            self._resume(protocol.HEARTBEAT_INTERVAL if session.is_resumed else 0)

    def _on_admission(self, item: protocol.ServerItem) -> None:
        server, self.has_answered = self.server, True
        if isinstance(item, protocol.Reserved):
            self.expected, self._others = item.expected, server.others
            server.was_idle, server.failed_at = self.is_idle, -math.inf
        elif isinstance(item, protocol.Queued):
            server.was_idle = False
        else:
            self.end(Busy("the server has too many calls of this ticket's clients"))
            return
        self.on_change(self)

    def _resume(self, delay: float) -> None:
        try:
            session = CallerSession(self.server, is_shared=False, resume=self._number, delay=delay)
        except EndpointClosed as error:
            self.end(error)
        else:
            self.session, session.attempts[self._number] = session, self


OnChange = Callable[[CallAttempt], None]
