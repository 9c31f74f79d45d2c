"""Calling a service, with a request that is read as `ringway call` reads it."""

import msgspec
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from ringway import BadInput, Peer
from ringway.calls import MAX_VALUE, TypedInput
from ringway.calls.protocol import MAX_ITEMS
from ringway_overlay.tasks import open_background
from ringway_tools import payloads
from ringway_tools.json_fields import reply_fields
from ringway_tools.web import budget, parsing
from ringway_tools.web.parsing import Form
from ringway_tools.web.replies import reply


class _CallQuery(Form, frozen=True):
    timeout: str | None = None


class CallRoutes:
    def __init__(self, peer: Peer) -> None:
        self._peer = peer
        self.routes = [Route("/v1/call/{name:path}", self.call, methods=["POST"])]

    async def call(self, request: Request) -> Response:
        async def end_with_request() -> None:
            await parsing.wait_for_hang_up(request.receive)
            raise HTTPException(408, "the client hung up, which cancels its call")

        if (timeout := parsing.seconds("timeout", parsing.query(request, _CallQuery).timeout)) == 0:
            raise BadInput("bad query: `timeout` is more than zero")
        value = _as_request(request, await parsing.body(request, MAX_VALUE))
        async with open_background() as nursery:
            nursery.start_soon(end_with_request)
            answer = await self._peer.call(request.path_params["name"], value, timeout=timeout)
        return reply(reply_fields(answer))


def _as_request(request: Request, content: bytes) -> object:
    kind = request.headers.get("content-type", "").partition(";")[0].strip().lower()
    if kind == "application/octet-stream":
        return content
    if not content:
        return TypedInput(content, None)
    if not payloads.is_json(content):
        if kind == "application/json":
            parsing.parse_json(content, msgspec.Raw)  # which says what is wrong
        return TypedInput(content, payloads.as_text(content))
    items = payloads.count_items(content)
    budget.hold(request, min(items, MAX_ITEMS) * parsing.ITEM_SIZE)
    if items > MAX_ITEMS:
        # A command can still have the bytes. For a handler, this placeholder is too large.
        return TypedInput(content, [None] * MAX_ITEMS)
    parse = parsing.parse_json if kind == "application/json" else payloads.parse
    return TypedInput(content, parse(content))
