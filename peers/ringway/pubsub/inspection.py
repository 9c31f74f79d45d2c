"""Showing an inspector one level of a publisher's tree, as the peer that sends there has it."""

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

_MAX_EDGES = 256
_MAX_FILTERS = 3
_MAX_TEXT = 200

Count = Annotated[int, Meta(ge=0)]
Excerpt = Annotated[str, Meta(max_length=_MAX_TEXT)]


class TreeEdge(Message, frozen=True):
    """A feed or a branch. It gives no address, since a client's word for one is not trusted."""

    peer: Id | None  # none for a branch that has yet to choose its relay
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
        return TreeLevel(len(table), [_edge(outlet) for outlet in table.outlets[:_MAX_EDGES]])

    sender.rpc.serve(TREE, on_tree)


def _edge(outlet: Downstream) -> TreeEdge:
    peer, relays = outlet.peer.id if outlet.peer else None, isinstance(outlet, RelayStream)
    filters = [_excerpt(selector) for selector in islice(outlet.cover, _MAX_FILTERS)]
    return TreeEdge(peer, relays, outlet.attached, len(outlet.recipients), filters)


def _excerpt(selector: Selector) -> str:
    text = str(selector)
    return text if len(text) <= _MAX_TEXT else text[: _MAX_TEXT - 1] + "…"
