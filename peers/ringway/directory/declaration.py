"""The directory as a service. Its methods are declared by the services whose leases it keeps."""

import contextlib
from collections.abc import AsyncIterator
from dataclasses import dataclass

from ringway.directory.directory import Directory
from ringway.directory.holder import Holder
from ringway.service import Declaration, HostContext, PeerContext
from ringway_overlay.counters import gauge


@dataclass
class DirectoryStatistics:
    leases_held: int = gauge("Leases held for the directory")


@contextlib.asynccontextmanager
async def open_directory(context: PeerContext) -> AsyncIterator[Directory]:
    directory = Directory(context.rpc, context.router, context.world, context.nursery)
    if isinstance(context, HostContext):
        directory.holder = Holder(context.rpc, context.router, context.trust)
    yield directory


def _statistics(directory: Directory) -> DirectoryStatistics:
    return DirectoryStatistics(directory.holder.leases if directory.holder else 0)


DIRECTORY_SERVICE = Declaration(open=open_directory, statistics=_statistics)
