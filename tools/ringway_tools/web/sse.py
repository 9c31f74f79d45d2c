"""Server-sent events."""

import contextlib
import functools
from collections.abc import Awaitable, Callable, Iterator

import trio
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from ringway import Error, Missed, Peer, Subscription, Unavailable
from ringway.pubsub.events import UNKNOWN
from ringway_overlay.tasks import Signal, open_background
from ringway_tools.payloads import as_json
from ringway_tools.web import parsing
from ringway_tools.web.replies import explain

MAX_STREAMS = 256

_HEARTBEAT_INTERVAL = 15.0  # keeps proxies from hanging up, and finds a client that has vanished
_RETRY_MS = 3000  # after a passing failure, before a client connects again
_HEADERS = [(b"content-type", b"text/event-stream; charset=utf-8"), (b"x-accel-buffering", b"no")]
# JSON leaves these as they are, and some readers end a line at them.
_LINE_ENDS = "\x85\u2028\u2029"

Write = Callable[[str], Awaitable[None]]
Pump = Callable[[Subscription, Write], Awaitable[None]]


def frame(json: str, name: str | None = None) -> str:
    for end in _LINE_ENDS:
        json = json.replace(end, f"\\u{ord(end):04x}")
    return f"event: {name}\ndata: {json}\n\n" if name else f"data: {json}\n\n"


def missed_frame(missed: Missed, message: str | None = None) -> str:
    publisher = None if missed.publisher == UNKNOWN else missed.publisher.hex()
    fields = {"publisher": publisher, "count": missed.count, "message": message or str(missed)}
    return frame(as_json(fields), "missed")


def _ended_frame(error: Error | HTTPException) -> str:
    retry = f"retry: {_RETRY_MS}\n" if isinstance(error, Unavailable | _TooManyStreams) else ""
    return retry + frame(as_json(explain(error)[1]), "ended")


class _TooManyStreams(HTTPException):
    def __init__(self) -> None:
        super().__init__(429, f"the server has at most {MAX_STREAMS} streams open")


class _SubscribeQuery(parsing.Form, frozen=True):
    pattern: str
    where: str | None = None
    retained: bool = False


class Streams:
    """All of a server's open streams."""

    def __init__(self) -> None:
        self.open = 0
        self.ending = trio.Event()
        self._closed = Signal()

    def route(self, path: str, peer: Peer, pump: Pump) -> Route:
        """Its reply starts once the subscription's promise holds, and is then pumped full."""

        async def subscribe(request: Request) -> Response:
            wanted = parsing.query(request, _SubscribeQuery)
            opening = functools.partial(
                peer.subscribe, wanted.pattern, wanted.where, retained=wanted.retained
            )
            return _Stream(self, opening, pump, request.headers)

        route = Route(path, subscribe)
        route.methods = {"GET"}  # and not HEAD, which Starlette adds
        return route

    async def end(self) -> None:
        """Tell each client that the server is stopping."""
        self.ending.set()
        while self.open:
            await self._closed.wait()

    @contextlib.contextmanager
    def place(self) -> Iterator[None]:
        if self.open >= MAX_STREAMS:
            raise _TooManyStreams
        self.open += 1
        try:
            yield
        finally:
            self.open -= 1
            self._closed.notify()


class _Stream(Response):
    """One subscription, as a response that lasts until the client or the server goes."""

    def __init__(
        self, streams: Streams, subscribe: Callable[[], Subscription], pump: Pump, headers: Headers
    ) -> None:
        self._streams = streams
        self._subscribe = subscribe
        self._pump = pump
        self._is_returning = "last-event-id" in headers
        self._is_event_source = "text/event-stream" in headers.get("accept", "").lower()
        self._turn = trio.Lock()  # so that no frame follows `ended`

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Any other status ends an EventSource for good, so a passing failure gets 200 too."""
        async with contextlib.AsyncExitStack() as stack:
            try:
                stack.enter_context(self._streams.place())
                subscription = await stack.enter_async_context(self._subscribe())
            except (Unavailable, _TooManyStreams) as error:
                if isinstance(error, _TooManyStreams) and not self._is_event_source:
                    raise
                # A stream with no id may clear the client's, and hide the gap from the next one.
                last = ("id: 0\n" if self._is_returning else "") + _ended_frame(error)
                await send({"type": "http.response.start", "status": 200, "headers": _HEADERS})
                await send({"type": "http.response.body", "body": last.encode()})
                return
            await self._flow(subscription, receive, send)
            await send({"type": "http.response.body"})

    async def _flow(self, subscription: Subscription, receive: Receive, send: Send) -> None:
        async def write(text: str) -> None:
            async with self._turn:
                await send({"type": "http.response.body", "body": text.encode(), "more_body": True})

        async def end(error: Error) -> None:
            await write(_ended_frame(error))
            nursery.cancel_scope.cancel()

        async def beat() -> None:
            while True:
                await trio.sleep(_HEARTBEAT_INTERVAL)
                await write(":\n\n")

        async def end_with_request() -> None:
            await parsing.wait_for_hang_up(receive)
            nursery.cancel_scope.cancel()

        async def end_with_server() -> None:
            await self._streams.ending.wait()
            await end(Unavailable("the server is stopping"))

        async with open_background() as nursery:
            await send({"type": "http.response.start", "status": 200, "headers": _HEADERS})
            # A client that reconnects by itself shows this id, and can be told of the gap.
            await write("id: 0\n" + frame("{}", "subscribed"))
            if self._is_returning:
                message = "events may have been missed between the last stream and this one"
                await write(missed_frame(Missed(UNKNOWN, None), message))
            for task in (beat, end_with_request, end_with_server):
                nursery.start_soon(task)
            try:
                await self._pump(subscription, write)
            except Error as error:
                await end(error)
