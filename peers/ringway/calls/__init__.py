"""Remote calls by name: `peer.serve`, `peer.call` and `peer.stub`.

Each server has a lease in the directory, which callers only read. A caller keeps a session with
each server that it is using, in which the calls that are ready together share a message. A server
that answered a moment ago gets a request at once. Any other is first asked to reserve a slot, so
that a call that fails before the request is sent has surely run nothing.

    client          checking a call and waiting for it; stubs
    call            one call, from attempt to attempt
    server_list     what a caller knows of the servers of a name
    balancer        picking a server
    attempt         one try at one server
    session         the caller's end of the stream that attempts share
    served_session  the server's end of that stream
    batching        sharing a message among the items that are ready together
    server          the `Service` that a program holds, and its lease
    executor        an attempt at the server: its slot, its handler and its outcome
    concurrency     a service's slots, shared fairly between tenants
    handlers        running the user's function or object
    deadlines       one timer for many calls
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
