"""Remote calls as a service."""

import contextlib
from collections.abc import AsyncIterator
from typing import NamedTuple

from ringway.calls.client import CallClient
from ringway.calls.protocol import CALL, CALL_STREAM, SERVE, SERVERS
from ringway.calls.server import CallServer, hold_servers
from ringway.directory import DIRECTORY_SERVICE
from ringway.permissions import pattern_right
from ringway.service import Declaration, PeerContext, methods_in


class RemoteCalls(NamedTuple):
    client: CallClient
    server: CallServer


@contextlib.asynccontextmanager
async def open_calls(context: PeerContext) -> AsyncIterator[RemoteCalls]:
    rpc, trust, directory = context.rpc, context.trust, context.service(DIRECTORY_SERVICE)
    if directory.server:
        hold_servers(directory.server, context.budgets)
    with contextlib.closing(CallServer(rpc, directory, trust)) as server:
        yield RemoteCalls(CallClient(rpc, directory, trust, context.world.random), server)


CALLS_SERVICE = Declaration(
    open=open_calls,
    rights=[pattern_right(SERVE), pattern_right(CALL)],
    methods=[CALL_STREAM, *methods_in(SERVERS)],
)
