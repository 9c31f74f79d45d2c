"""Ringway over HTTP. All of it goes through one peer, whose ticket decides what is allowed."""

from starlette.routing import Route

from ringway import Peer
from ringway_tools.web.gateway.calls import CallRoutes
from ringway_tools.web.gateway.events import EventRoutes
from ringway_tools.web.gateway.kv import KvRoutes
from ringway_tools.web.sse import Streams


def routes(peer: Peer, streams: Streams) -> list[Route]:
    return [*EventRoutes(peer, streams).routes, *KvRoutes(peer).routes, *CallRoutes(peer).routes]
