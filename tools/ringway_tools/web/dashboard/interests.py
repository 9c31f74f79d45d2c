"""Who advertises, subscribes and serves, and the tree down which a publisher's events go."""

import contextlib
from dataclasses import dataclass, field

import trio
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from ringway import Error, Id, Peer
from ringway.directory import DIRECTORY_SERVICE
from ringway.inspection import Internals
from ringway.pubsub.inspection import TREE
from ringway.pubsub.protocol import ADVERTISEMENTS
from ringway_overlay.link import Contact
from ringway_overlay.tasks import open_nursery
from ringway_tools.errors import NotFound
from ringway_tools.web.dashboard.live_events import excerpt
from ringway_tools.web.dashboard.observer import Observer
from ringway_tools.web.dashboard.on_demand import Cached
from ringway_tools.web.parsing import Form, query
from ringway_tools.web.replies import reply

_CACHE_LIFETIME = 2.0
_MAX_ROWS = 500
_MAX_RELAYS = 100  # that are asked for one tree
_TREE_TIMEOUT = 3.0


class _SearchQuery(Form, frozen=True):
    text: str = ""


@dataclass
class _TreeNode:
    peer: str | None
    relays: bool = True
    attached: bool = True
    subscriptions: int = 0
    filters: list[str] = field(default_factory=list)
    children: list["_TreeNode"] | None = None  # none for a subscriber, or a silent relay


class Interests:
    """The routes that list the directory's leases, and that walk a publisher's relay tree."""

    def __init__(self, peer: Peer, observer: Observer) -> None:
        self._peer = peer
        self._observer = observer
        self._adverts = Cached(peer.adverts, _CACHE_LIFETIME)
        self._publishers = Cached(self._find_publishers, _CACHE_LIFETIME)
        self.routes = [
            Route("/api/interests", self.interests),
            Route("/api/trees/{publisher}", self.tree),
        ]

    async def interests(self, request: Request) -> Response:
        text, adverts = query(request, _SearchQuery).text.casefold(), await self._adverts.get()
        rows = [
            {
                "kind": each.kind,
                "pattern": each.pattern,
                "where": each.where and excerpt(each.where),
                "peer": each.peer.hex(),
                "name": each.name,
                "host": each.is_host,
            }
            for each in adverts
            if text in f"{each.pattern} {each.where or ''} {each.name} {each.peer}".casefold()
        ]
        kinds = {
            kind: [row for row in rows if row["kind"] == kind]
            for kind in ("advertisement", "subscription", "server")
        }
        return reply({k: {"count": len(v), "rows": v[:_MAX_ROWS]} for k, v in kinds.items()})

    async def tree(self, request: Request) -> Response:
        if not (publisher := (await self._publishers.get()).get(request.path_params["publisher"])):
            raise NotFound("that peer advertises nothing now")
        asked = {publisher.id}

        async def grow(node: _TreeNode, sender: Contact) -> None:
            with contextlib.suppress(Error), trio.move_on_after(_TREE_TIMEOUT):
                level = await Internals(self._peer).rpc.call(sender, TREE, publisher.id)
                node.subscriptions, node.children = level.subscriptions, []
                for edge in level.edges:
                    peer = edge.peer.hex() if edge.peer else None
                    child = _TreeNode(
                        peer, edge.relays, edge.attached, edge.subscriptions, edge.filters
                    )
                    node.children.append(child)
                    if edge.relays and (relay := admit(edge.peer)):
                        nursery.start_soon(grow, child, relay)

        def admit(relay: Id | None) -> Contact | None:
            hosts = self._observer.hosts
            if relay is None or relay in asked or relay not in hosts or len(asked) > _MAX_RELAYS:
                return None
            asked.add(relay)
            return hosts[relay].contact

        async with open_nursery() as nursery:
            await grow(root := _TreeNode(publisher.id.hex()), publisher)
        names = {each.peer.hex(): each.name for each in await self._adverts.get()}
        return reply({"root": root, "names": names})

    async def _find_publishers(self) -> dict[str, Contact]:
        holdings = await Internals(self._peer).service(DIRECTORY_SERVICE).list_all(ADVERTISEMENTS)
        return {each.listing.owner.id.hex(): each.listing.owner for each in holdings}
