"""Tallies as a service."""

import contextlib
from collections.abc import AsyncIterator
from dataclasses import dataclass

from ringway.permissions import pattern_right
from ringway.service import Declaration, HostContext, PeerContext, methods_in
from ringway.tally import protocol
from ringway.tally.client import TallyClient
from ringway.tally.server import SCHEMA, TallyServer
from ringway_overlay.counters import counter


@dataclass
class TallyStatistics:
    items_tallied: int = counter("Items that this peer has added to tallies")


@contextlib.asynccontextmanager
async def open_tally(context: PeerContext) -> AsyncIterator[TallyClient]:
    if isinstance(context, HostContext):
        context.rpc.serve(protocol.ADD, TallyServer(context).add)
    yield TallyClient(context)


TALLY_SERVICE = Declaration(
    open=open_tally,
    rights=[pattern_right(protocol.TALLY)],
    methods=methods_in(protocol),
    statistics=lambda client: TallyStatistics(client.items_added),
    tables=SCHEMA,
)
