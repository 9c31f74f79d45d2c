"""Calls and streams between peers, by the name of a method.

A service declares its `methods`, each with the right that a caller needs, and uses an endpoint's
`Rpc` to serve and to call them. Every call is a stream of a link, except that small calls between
hosts may go as one `datagram` each way. Calls that are ready together share datagrams, by
`coalescing`. Users' own remote calls are a service above this layer, which keeps a stream open and
fills it by `batching`.
"""

from ringway_overlay.rpc.call import Call
from ringway_overlay.rpc.client import Rpc
from ringway_overlay.rpc.datagram import Asked, NoReply
from ringway_overlay.rpc.endpoint import Endpoint, open_endpoint
from ringway_overlay.rpc.methods import Method, StreamMethod
from ringway_overlay.rpc.stream import MAX_MESSAGE, Stream

PendingReply = Asked

__all__ = [
    "MAX_MESSAGE",
    "Call",
    "Endpoint",
    "Method",
    "NoReply",
    "PendingReply",
    "Rpc",
    "Stream",
    "StreamMethod",
    "open_endpoint",
]
