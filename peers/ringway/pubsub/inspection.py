"""The `tree` method, with which a tool reads one level of a publisher's relay tree."""

from itertools import islice
from typing import Annotated

from msgspec import Meta

from ringway.content import Selector
from ringway.pubsub.fanout.downstream import Downstream, Sender
from ringway.pubsub.fanout.relay import RelayServer
from ringway.pubsub.fanout.relayed import RelayStream
from ringway.pubsub.fanout.table import ForwardingTable
from ringway_overlay.access import INSPECT
from ringway_overlay.codec import Message
from ringway_overlay.identity import Id
from ringway_overlay.link import Remote
from ringway_overlay.rpc import Method

_MAX_EDGES = 256  # listed for one level
_MAX_FILTERS = 3  # shown for one edge
_MAX_TEXT = 200  # characters shown of one filter

Count = Annotated[int, Meta(ge=0)]
Excerpt = Annotated[str, Meta(max_length=_MAX_TEXT)]


class TreeEdge(Message, frozen=True):
    """One downstream. It has no address, since an address that a client gave is not trusted."""

    peer: Id | None  # None for a relay stream that has yet to choose its relay
    relays: bool
    attached: bool
    subscriptions: Count
    filters: Annotated[list[Excerpt], Meta(max_length=_MAX_FILTERS)]


class TreeLevel(Message, frozen=True):
    subscriptions: Count  # behind all edges, though only the first few hundred are listed
    edges: Annotated[list[TreeEdge], Meta(max_length=_MAX_EDGES)]


TREE = Method("tree", Id, TreeLevel, right=INSPECT, idempotent=True)


def show_trees(sender: Sender, own: ForwardingTable, relay_server: RelayServer | None) -> None:
    def on_tree(_: Remote, publisher: Id) -> TreeLevel:
        relayed = relay_server.table_for(publisher) if relay_server else None
        table = own if publisher == sender.id else relayed
        if table is None:
            return TreeLevel(0, [])
        return TreeLevel(len(table), [_edge(each) for each in table.downstreams[:_MAX_EDGES]])

    sender.rpc.serve(TREE, on_tree)


def _edge(downstream: Downstream) -> TreeEdge:
    peer = downstream.peer.id if downstream.peer else None
    relays = isinstance(downstream, RelayStream)
    filters = [_excerpt(selector) for selector in islice(downstream.cover, _MAX_FILTERS)]
    return TreeEdge(peer, relays, downstream.attached, len(downstream.recipients), filters)


def _excerpt(selector: Selector) -> str:
    text = str(selector)
    return text if len(text) <= _MAX_TEXT else text[: _MAX_TEXT - 1] + "…"
