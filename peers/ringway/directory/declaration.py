"""The directory as a service. Its methods are declared by the services whose leases it keeps."""

import contextlib
from collections.abc import AsyncIterator
from dataclasses import dataclass

from ringway.directory.client import Directory
from ringway.directory.server import DirectoryServer
from ringway.service import Declaration, HostContext, PeerContext
from ringway_overlay.counters import gauge


@dataclass
class DirectoryStatistics:
    leases_held: int = gauge("Leases held for the directory")


@contextlib.asynccontextmanager
async def open_directory(context: PeerContext) -> AsyncIterator[Directory]:
    directory = Directory(context)
    if isinstance(context, HostContext):
        directory.server = DirectoryServer(context)
    yield directory


def _statistics(directory: Directory) -> DirectoryStatistics:
    return DirectoryStatistics(directory.server.leases if directory.server else 0)


DIRECTORY_SERVICE = Declaration(open=open_directory, statistics=_statistics)
