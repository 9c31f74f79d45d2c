"""Remote calls as a service."""

import contextlib
from collections.abc import AsyncIterator
from typing import NamedTuple

from ringway.calls.client import CallClient
from ringway.calls.protocol import CALL, CALL_STREAM, SERVE, SERVERS
from ringway.calls.server import CallServer
from ringway.permissions import pattern_right
from ringway.service import Declaration, PeerContext, methods_in


class RemoteCalls(NamedTuple):
    client: CallClient
    server: CallServer


@contextlib.asynccontextmanager
async def open_calls(context: PeerContext) -> AsyncIterator[RemoteCalls]:
    with contextlib.closing(CallServer(context)) as server:
        yield RemoteCalls(CallClient(context), server)


CALLS_SERVICE = Declaration(
    open=open_calls,
    rights=[pattern_right(SERVE), pattern_right(CALL)],
    methods=[CALL_STREAM, *methods_in(SERVERS)],
)
