"""What every request passes first, and what every reply carries.

The token travels only in a header, never in a cookie, so a browser adds it to no other site's
request. Checking Host keeps out a site that has pointed its own name at this machine.
"""

import hashlib
import hmac
from collections.abc import Container
from urllib.parse import unquote_to_bytes

import trio
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ringway import BadInput
from ringway_overlay.tasks import open_background
from ringway_overlay.world import parse_address
from ringway_overlay.world.address import is_loopback
from ringway_tools.web.access import Access
from ringway_tools.web.parsing import has_body
from ringway_tools.web.replies import refusal

_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'; trusted-types 'none'"
)
_HEADERS = {
    "Content-Security-Policy": _POLICY,
    "X-Content-Type-Options": "nosniff",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}
_RAW_HEADERS = Headers(_HEADERS).raw
_DISCARD_BODY_TIMEOUT = 2.0


class Guard:
    """ASGI middleware that checks the Host and the token, and adds the security headers."""

    def __init__(self, app: ASGIApp, access: Access, public: Container[str] = ()) -> None:
        """The `public` paths need no token."""
        self._app = app
        self._access = access
        self._public = public
        self._hosts = {access.host.lower(), *(parse_address(name)[0] for name in access.names)}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await send({"type": "websocket.close"})
            return
        app = self._app
        try:
            self._check(scope)
        except HTTPException as error:
            app = refusal(error)
        exchange = _Exchange(receive, send)
        if not has_body(Headers(scope=scope)):
            await exchange.read_ahead()
        await app(scope, exchange.receive, exchange.send)

    def _check(self, scope: Scope) -> None:
        headers = Headers(scope=scope)
        host = headers.get("host", "").lower()
        if not self._is_ours(host, scope["server"][0]):
            raise HTTPException(403, "this Host is not the server's: --allow-host adds a name")
        ours = {f"{s}://{name}" for s in ("http", "https") for name in (host, *self._access.names)}
        if not ours.issuperset(map(str.lower, headers.getlist("origin"))):
            raise HTTPException(403, "pages of another Origin may not use this server")
        if scope["path"] not in self._public and not self._has_token(headers):
            message = "send the server's token, as the header `Authorization: Bearer TOKEN`"
            raise HTTPException(401, message, {"WWW-Authenticate": "Bearer"})
        try:  # or else two keys could be read as one
            unquote_to_bytes(scope["raw_path"] + b"?" + scope["query_string"]).decode()
        except UnicodeError:
            raise HTTPException(400, "the URL is not UTF-8") from None

    def _is_ours(self, host: str, reached_at: str) -> bool:
        """On any port, since a tunnel changes that."""
        try:
            name, _ = parse_address(host)
        except BadInput:
            return False
        return is_loopback(name) or name == reached_at or name in self._hosts

    def _has_token(self, headers: Headers) -> bool:
        scheme, _, shown = headers.get("authorization", "").partition(" ")
        digests = (hashlib.sha256(t.encode()).digest() for t in (shown.strip(), self._access.token))
        return hmac.compare_digest(*digests) and scheme.lower() == "bearer"


class _Exchange:
    """One request and its reply, which may come before the request's body has been read."""

    def __init__(self, receive: Receive, send: Send) -> None:
        self._receive = receive
        self._send = send
        self._read_all = trio.Event()
        self._ahead: Message | None = None

    async def read_ahead(self) -> None:
        """Take the one message of a request with no body, so that its reply need not wait."""
        self._ahead = await self.receive()

    async def receive(self) -> Message:
        if message := self._ahead:
            self._ahead = None
            return message
        if not (message := await self._receive()).get("more_body"):
            self._read_all.set()
        return message

    async def send(self, message: Message) -> None:
        if message["type"] == "http.response.start":
            message["headers"] = [*message.get("headers", ()), *_RAW_HEADERS]
        elif not message.get("more_body") and not self._read_all.is_set():
            return await self._send_last(message)
        return await self._send(message)

    async def _send_last(self, message: Message) -> None:
        """To hang up on a client that is still sending would destroy the reply on its way."""
        async with open_background() as nursery:
            nursery.start_soon(self._discard_body)
            await self._send({**message, "more_body": True})
            with trio.move_on_after(_DISCARD_BODY_TIMEOUT):
                await self._read_all.wait()
            await self._send({"type": "http.response.body"})

    async def _discard_body(self) -> None:
        while not self._read_all.is_set():
            await self.receive()
