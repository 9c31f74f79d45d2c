"""Publishing, and subscribing by server-sent events."""

import itertools
import re
from typing import Any, cast

import msgspec
import trio
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from ringway import BadInput, Error, Missed, Peer, Subscription, TooLarge
from ringway.content import check_subject
from ringway.inspection import Internals
from ringway.permissions import Permission
from ringway.pubsub import PUB, Wait, check_wait
from ringway.pubsub.events import MAX_ATTRIBUTES, as_received, pack_event
from ringway.pubsub.hooks import StorageOptions, check_delay
from ringway.pubsub.protocol import LAST_SEQ
from ringway_tools.json_fields import event_fields
from ringway_tools.payloads import as_json, count_items, is_json, without_bom
from ringway_tools.web import budget, parsing
from ringway_tools.web.parsing import Form
from ringway_tools.web.replies import reply
from ringway_tools.web.sse import EventStreams, Write, frame, missed_frame

MAX_BODY = 24 << 20  # the largest event fits, in base64
MAX_EVENTS = 10_000
MAX_ITEMS = 1_000_000  # of JSON, in all of them

_CHECKED_AT_ONCE = 4096  # bytes of events, which take under a millisecond
_LINE = re.compile(rb"\S[^\n]*")


class _PublishQuery(Form, frozen=True):
    wait: str = "received"
    retain: bool = False
    id: str | None = None
    delay: str = "0"


class _EventBody(Form, frozen=True):
    """One event as a request gives it, before it is checked."""

    subject: str
    attributes: msgspec.Raw = msgspec.Raw(b"null")
    data: msgspec.Raw = msgspec.Raw(b"null")
    data_base64: str | None = None
    id: str | None = None

    def checked(self, permission: Permission) -> tuple[str, dict[str, Any], bytes]:
        check_subject(self.subject)
        StorageOptions.of(self.id, 0)
        attributes, data = self._attributes(), self._data()
        permission.require_event(self.subject, attributes)
        pack_event(LAST_SEQ, self.subject, attributes, data)
        return self.subject, attributes, data

    def _attributes(self) -> dict[str, Any]:
        json = bytes(self.attributes)
        # Each item takes a byte, both here and once it is encoded.
        if len(json) > MAX_ATTRIBUTES and count_items(json) > MAX_ATTRIBUTES:
            raise TooLarge(f"an event's attributes are at most {MAX_ATTRIBUTES:,} bytes")
        if not json.startswith((b"{", b"null")):
            raise BadInput("an event's attributes are an object")
        return as_received(parsing.parse_json(json))

    def _data(self) -> bytes:
        if not (json := bytes(self.data)).startswith((b'"', b"null")):
            raise BadInput("an event's data is a string: other JSON goes in its attributes")
        text: str | None = parsing.parse_json(json)
        if self.data_base64 is None:
            return (text or "").encode()
        if text is not None:
            raise BadInput("an event has data or data_base64, not both")
        return parsing.parse_base64("data_base64", self.data_base64)


class EventRoutes:
    def __init__(self, peer: Peer, streams: EventStreams) -> None:
        self._peer = peer
        self.routes = [
            Route("/v1/publish", self.publish, methods=["POST"]),
            streams.route("/v1/subscribe", peer, _pump),
        ]

    async def publish(self, request: Request) -> Response:
        """All events are checked first, so that a refused request can be mended and sent again."""
        query = parsing.query(request, _PublishQuery)
        check_wait(wait := cast(Wait, query.wait))
        delay = check_delay(parsing.seconds("delay", query.delay))
        permission = Permission.of(Internals(self._peer).trust.require(), PUB)
        events, ids, bodies = [], [], await _read_events(request)
        unbroken = 0  # bytes that have been checked since other requests had a turn
        for index, body in enumerate(bodies):
            if unbroken > _CHECKED_AT_ONCE:
                await trio.lowlevel.checkpoint()
                unbroken = 0
            unbroken += len(body)
            try:
                event: _EventBody = parsing.parse_json(body, _EventBody)
                events.append(event.checked(permission))
                ids.append(event.id)
            except Error as error:
                if len(bodies) > 1:
                    error.add_note(f"in the event at index {index}")
                raise
        if query.id is not None:
            if ids != [None]:
                raise BadInput("`id` in the query is for one event that has no `id` of its own")
            ids = [query.id]
        await self._peer.publish_many(
            events,
            wait=wait,
            retain=query.retain,
            ids=None if set(ids) <= {None} else ids,
            delay=delay,
        )
        return reply({"published": len(events)})


async def _read_events(request: Request) -> list[bytes]:
    """Each event's JSON. What would be too much is refused before any of it is built."""
    if not (content := without_bom(await parsing.body(request, MAX_BODY)).lstrip()):
        raise BadInput("the body is empty: it is an event in JSON, an array of them, or one a line")
    if (items := count_items(content)) > MAX_ITEMS:
        raise TooLarge(f"a request has at most {MAX_ITEMS:,} JSON values and names, not {items:,}")
    budget.hold(request, items * parsing.ITEM_SIZE)
    if len(bodies := _split(content)) > MAX_EVENTS:
        raise TooLarge(f"a request has at most {MAX_EVENTS:,} events")
    return bodies


def _split(content: bytes) -> list[bytes]:
    """It stops at one too many."""
    if content.startswith(b"["):
        return list(map(bytes, parsing.parse_json(content, list[msgspec.Raw])[: MAX_EVENTS + 1]))
    lines = [found[0] for found in itertools.islice(_LINE.finditer(content), MAX_EVENTS + 1)]
    return lines if len(lines) > 1 and is_json(lines[0]) else [content]


async def _pump(subscription: Subscription, write: Write) -> None:
    """Nothing is taken until the last batch is written, so a slow client is a slow subscriber."""
    while True:
        try:
            events = await subscription.receive_many()
        except Missed as missed:
            await write(missed_frame(missed))
        else:
            await write("".join(frame(as_json(event_fields(event))) for event in events))
