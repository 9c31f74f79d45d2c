"""Process groups as a service."""

import contextlib
from collections.abc import AsyncIterator

from ringway.groups import protocol
from ringway.groups.machine import ViewsMachine
from ringway.groups.service import Groups
from ringway.metadata import METADATA_SERVICE
from ringway.permissions import pattern_right
from ringway.service import Declaration, PeerContext, methods_in


@contextlib.asynccontextmanager
async def open_groups(context: PeerContext) -> AsyncIterator[Groups]:
    yield Groups(context, context.service(METADATA_SERVICE))


GROUPS_SERVICE = Declaration(
    open=open_groups,
    flush=Groups.finish,
    flush_briefly=Groups.finish,
    rights=[pattern_right(protocol.GROUP)],
    methods=methods_in(protocol),
    statistics=Groups.statistics,
    machines=[ViewsMachine],
)
