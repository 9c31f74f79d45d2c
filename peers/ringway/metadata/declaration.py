"""The root group as a service."""

import contextlib
from collections.abc import AsyncIterator

from ringway.metadata import protocol
from ringway.metadata.admin import GroupAdmin
from ringway.metadata.client import Metadata
from ringway.metadata.protocol import ROOT, GroupRecord
from ringway.metadata.root import GroupRegistry, RootMachine
from ringway.raft import RAFT_SERVICE
from ringway.service import Declaration, HostContext, PeerContext, methods_in


@contextlib.asynccontextmanager
async def open_metadata(context: PeerContext) -> AsyncIterator[Metadata]:
    raft, registry = context.service(RAFT_SERVICE), None
    if raft.host and isinstance(context, HostContext):
        registry = GroupRegistry(context, raft.host, raft.clients.of(ROOT.name, "the root group"))
        admin = GroupAdmin(context, raft.host, registry)
        context.rpc.serve(protocol.OPEN_GROUP, registry.open)
        context.rpc.serve(protocol.GROUP_STATUS, lambda *_: admin.status())
        context.rpc.serve(protocol.RECOVER_GROUPS, admin.recover)
    yield Metadata(context, raft.clients, registry)


METADATA_SERVICE = Declaration(
    open=open_metadata, methods=methods_in(protocol), nested=[GroupRecord], machines=[RootMachine]
)
