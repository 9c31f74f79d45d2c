"""Opening a stream to another peer, which begins with the method's name and the request."""

import trio

from ringway_overlay.errors import TooLarge, afresh
from ringway_overlay.link.contact import Contact
from ringway_overlay.link.endpoint import LinkEndpoint
from ringway_overlay.link.link import Link, OnOverdue
from ringway_overlay.link.transport.multiplexer import MAX_STREAMS
from ringway_overlay.packing import pack
from ringway_overlay.rpc.coalescing import Coalescer
from ringway_overlay.rpc.methods import AnyMethod, Method
from ringway_overlay.rpc.stream import MAX_MESSAGE, Stream

_STREAMS_KEPT_FOR_CALLS = 16  # of a link's streams, since others may stay open for ever


def encode_request(method: AnyMethod, request: object) -> bytes:
    try:
        encoded = pack(request)
    except OverflowError:
        raise TooLarge(f"an integer in a request to {method.name} is over 64 bits") from None
    if len(encoded) > (limit := min(method.limit, MAX_MESSAGE)):
        raise TooLarge(f"a request to {method.name} is at most {limit:,} bytes")
    return encoded


class StreamOpener:
    """Finds or waits for a link that has room for another stream, and opens the stream."""

    def __init__(self, links: LinkEndpoint, coalescer: Coalescer, nursery: trio.Nursery) -> None:
        self.links, self.nursery = links, nursery
        self._coalescer = coalescer

    def link_with_room(self, to: Contact, method: AnyMethod) -> Link | None:
        link = self.links.existing_link(to)
        return link if link and _has_room(link, method) else None

    async def connect(self, to: Contact, method: AnyMethod, on_overdue: OnOverdue | None) -> Link:
        await trio.lowlevel.checkpoint_if_cancelled()
        link = await self.links.connect_by_any_path(to, on_overdue)
        while not _has_room(link, method):
            await link.changed.wait()
        if link.error:
            raise afresh(link.error)
        return link

    def open(self, link: Link, method: AnyMethod, request: bytes) -> Stream:
        stream = Stream(link, link.open_channel())
        stream.write(method.name.encode(), request, last=isinstance(method, Method))
        self._coalescer.flush_soon(link)
        return stream


def _has_room(link: Link, method: AnyMethod) -> bool:
    most = MAX_STREAMS if isinstance(method, Method) else MAX_STREAMS - _STREAMS_KEPT_FOR_CALLS
    return link.streams.opened < most
