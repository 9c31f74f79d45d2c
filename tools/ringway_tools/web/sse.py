"""Replies that last: server-sent events, and requests that wait for something."""

import contextlib
import functools
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator

import trio
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from ringway import Error, HistoryGone, Missed, Peer, Subscription, Unavailable
from ringway.pubsub.events import UNKNOWN
from ringway_overlay.tasks import open_background
from ringway_tools.payloads import as_json
from ringway_tools.web import parsing
from ringway_tools.web.replies import explain

MAX_STREAMS = 256  # waiting requests included, so that both leave connections for other requests
MAX_WAIT = 3600.0  # of a request, whose client may have vanished unnoticed
DEFAULT_WAIT = "30s"  # below the time after which proxies commonly give up on a reply

_HEARTBEAT_INTERVAL = 15.0  # keeps proxies from hanging up, and finds a client that has vanished
_RETRY_MS = 3000  # after a passing failure, before a client connects again
_HEADERS = [(b"content-type", b"text/event-stream; charset=utf-8"), (b"x-accel-buffering", b"no")]
# JSON leaves these as they are, and some readers end a line at them.
_LINE_ENDS = [(end, f"\\u{ord(end):04x}") for end in "\x85\u2028\u2029"]

Write = Callable[[str], Awaitable[None]]
Pump = Callable[[Subscription, Write], Awaitable[None]]
Feed = Callable[[Write], Awaitable[None]]  # writes all of a stream's frames
FeedOpener = Callable[[], contextlib.AbstractAsyncContextManager[Feed]]


def frame(json: str, name: str | None = None) -> str:
    for end, escape in _LINE_ENDS:
        json = json.replace(end, escape)
    return f"event: {name}\ndata: {json}\n\n" if name else f"data: {json}\n\n"


def missed_frame(missed: Missed, message: str | None = None) -> str:
    publisher = None if missed.publisher == UNKNOWN else missed.publisher.hex()
    fields = {"publisher": publisher, "count": missed.count, "message": message or str(missed)}
    return frame(as_json(fields), "missed")


def _ended_frame(error: Error | HTTPException) -> str:
    retry = f"retry: {_RETRY_MS}\n" if _may_pass(error) else ""
    return retry + frame(as_json(explain(error)[1]), "ended")


def _may_pass(error: Exception) -> bool:
    return isinstance(error, Unavailable | _TooManyStreams) and not isinstance(error, HistoryGone)


def stream_route(path: str, endpoint: Callable[[Request], Awaitable[Response]]) -> Route:
    route = Route(path, endpoint)
    route.methods = {"GET"}  # and not HEAD, which Starlette adds
    return route


class _TooManyStreams(HTTPException):
    def __init__(self) -> None:
        super().__init__(429, f"the server has at most {MAX_STREAMS} streams and waits open")


class _SubscribeQuery(parsing.Form, frozen=True):
    pattern: str
    where: str | None = None
    retained: bool = False


class EventStreams:
    """All of a server's open replies of server-sent events, and its requests that wait."""

    def __init__(self) -> None:
        self.open = 0
        self.ending = trio.Event()

    def route(self, path: str, peer: Peer, pump: Pump) -> Route:
        """Its reply starts once the subscription's promise holds, and is then pumped full."""

        async def subscribe(request: Request) -> Response:
            wanted = parsing.query(request, _SubscribeQuery)
            is_returning = "last-event-id" in request.headers

            @contextlib.asynccontextmanager
            async def open_feed() -> AsyncIterator[Feed]:
                opening = peer.subscribe(wanted.pattern, wanted.where, retained=wanted.retained)
                async with opening as subscription:
                    yield functools.partial(feed, subscription)

            async def feed(subscription: Subscription, write: Write) -> None:
                # A client that reconnects by itself shows this id, and can be told of the gap.
                first = "id: 0\n" + frame("{}", "subscribed")
                if is_returning:
                    message = "events may have been missed between the last stream and this one"
                    first += missed_frame(Missed(UNKNOWN, None), message)
                await write(first)
                await pump(subscription, write)

            return EventStream(self, request, open_feed, 0 if is_returning else None)

        return stream_route(path, subscribe)

    @contextlib.asynccontextmanager
    async def waiting(self, request: Request) -> AsyncIterator[None]:
        """A block that may take long. It takes a stream's place, and ends as a stream does."""

        async def end_with_request() -> None:
            await parsing.wait_for_hang_up(request.receive)
            raise HTTPException(408, "the client hung up, which ends its wait")

        async def end_with_server() -> None:
            await self.ending.wait()
            raise Unavailable("the server is stopping")

        with self.place():
            async with open_background() as nursery:
                nursery.start_soon(end_with_request)
                nursery.start_soon(end_with_server)
                yield

    def end(self) -> None:
        """Have each stream and wait, now or later, tell its client that the server is stopping."""
        self.ending.set()

    @contextlib.contextmanager
    def place(self) -> Iterator[None]:
        if self.open >= MAX_STREAMS:
            raise _TooManyStreams
        self.open += 1
        try:
            yield
        finally:
            self.open -= 1


class EventStream(Response):
    """A response that starts once its feed is open, and lasts until the client or server goes."""

    def __init__(
        self,
        streams: EventStreams,
        request: Request,
        open_feed: FeedOpener,
        last_id: int | None = None,
    ) -> None:
        """`last_id` is that of the last frame that a returning client has had."""
        self._streams = streams
        self._open_feed = open_feed
        self._last_id = last_id
        self._is_event_source = "text/event-stream" in request.headers.get("accept", "").lower()
        self._turn = trio.Lock()  # so that no frame follows `ended`

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Any other status ends an EventSource for good, so a passing failure gets 200 too."""
        async with contextlib.AsyncExitStack() as stack:
            try:
                stack.enter_context(self._streams.place())
                feed = await stack.enter_async_context(self._open_feed())
            except (Unavailable, _TooManyStreams) as error:
                is_full = isinstance(error, _TooManyStreams)
                if not _may_pass(error) or (is_full and not self._is_event_source):
                    raise
                # A stream with no id may clear the client's, and hide the gap from the next one.
                kept = "" if self._last_id is None else f"id: {self._last_id}\n"
                last = kept + _ended_frame(error)
                await send({"type": "http.response.start", "status": 200, "headers": _HEADERS})
                await send({"type": "http.response.body", "body": last.encode()})
                return
            await self._flow(feed, receive, send)
            await send({"type": "http.response.body"})

    async def _flow(self, feed: Feed, receive: Receive, send: Send) -> None:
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
            for task in (beat, end_with_request, end_with_server):
                nursery.start_soon(task)
            try:
                await feed(write)
            except Error as error:
                await end(error)
