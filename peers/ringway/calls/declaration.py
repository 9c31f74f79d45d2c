"""Remote calls as a service."""

import contextlib
from collections.abc import AsyncIterator
from typing import NamedTuple

from ringway.calls.calling import Calling
from ringway.calls.holding import hold_servers
from ringway.calls.protocol import CALL, SERVE, SERVERS, VISIT
from ringway.calls.services import Services
from ringway.directory import DIRECTORY_SERVICE
from ringway.permissions import pattern_right
from ringway.service import Declaration, PeerContext, methods_in


class RemoteCalls(NamedTuple):
    client: Calling
    server: Services


@contextlib.asynccontextmanager
async def open_calls(context: PeerContext) -> AsyncIterator[RemoteCalls]:
    rpc, trust, directory = context.rpc, context.trust, context.service(DIRECTORY_SERVICE)
    if directory.holder:
        hold_servers(directory.holder, context.budgets)
    with contextlib.closing(Services(rpc, directory, trust)) as server:
        yield RemoteCalls(Calling(rpc, directory, trust, context.world.random), server)


CALLS_SERVICE = Declaration(
    open=open_calls,
    rights=[pattern_right(SERVE), pattern_right(CALL)],
    methods=[VISIT, *methods_in(SERVERS)],
)
