"""Remote calls by name.

Servers are leases in the directory, which callers only read. A caller first knocks at a few
servers, and sends its request to one that has kept a slot for it. So it compares loads as they
are now, and all that goes wrong before then has surely run nothing.

    calling   calling, call, choice, visit, roster
    serving   service, services, desk, slots, lines, handlers
    for both  protocol, values, objects, errors; holding
"""

from ringway.calls.client import Stub
from ringway.calls.declaration import CALLS_SERVICE
from ringway.calls.errors import NoServer, OutcomeUnknown, RemoteError
from ringway.calls.handlers import Caller, current_caller
from ringway.calls.protocol import MAX_VALUE, SERVERS, TypedInput
from ringway.calls.server import DEFAULT_CONCURRENCY, Service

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
