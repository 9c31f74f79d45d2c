"""Remote calls by name: `peer.serve`, `peer.call` and `peer.stub`.

Each server has a lease in the directory, which callers only read. A caller first asks a few servers
to reserve a slot, and then sends its request to one of them. It thus compares loads as they are
now, and a call that fails before the request is sent has surely run nothing.

    client       one call, from attempt to attempt; stubs
    server_list  what a caller knows of the servers of a name
    balancer     picking a server
    attempt      the caller's end of one stream to one server
    server       the `Service` that a program holds, and its lease
    executor     the server's end of that stream
    concurrency  a service's slots, shared fairly between tenants
    handlers     running the user's function or object
"""

from ringway.calls.client import Stub
from ringway.calls.declaration import CALLS_SERVICE
from ringway.calls.errors import NoServer, RemoteError
from ringway.calls.handlers import Caller, current_caller
from ringway.calls.protocol import MAX_VALUE, SERVERS, TypedInput
from ringway.calls.server import DEFAULT_CONCURRENCY, Service
from ringway_overlay.errors import OutcomeUnknown

__all__ = [
    "CALLS_SERVICE",
    "DEFAULT_CONCURRENCY",
    "MAX_VALUE",
    "SERVERS",
    "Caller",
    "NoServer",
    "OutcomeUnknown",
    "RemoteError",
    "Service",
    "Stub",
    "TypedInput",
    "current_caller",
]
