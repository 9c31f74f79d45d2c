"""TODO"""

from ringway_overlay.rpc.client import Rpc
from ringway_overlay.rpc.datagram import NoReply, PendingReply
from ringway_overlay.rpc.endpoint import Endpoint, open_endpoint
from ringway_overlay.rpc.methods import Method, StreamMethod
from ringway_overlay.rpc.stream import MAX_MESSAGE, Stream

__all__ = [
    "MAX_MESSAGE",
    "Endpoint",
    "Method",
    "NoReply",
    "PendingReply",
    "Rpc",
    "Stream",
    "StreamMethod",
    "open_endpoint",
]
