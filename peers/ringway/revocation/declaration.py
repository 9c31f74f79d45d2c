"""Revocation as two services: clients follow it before the store opens, and hosts keep it there."""

import contextlib
from collections.abc import AsyncIterator

from ringway.revocation import protocol
from ringway.revocation.client import RevocationClient
from ringway.revocation.server import RevocationServer
from ringway.service import Declaration, HostContext, PeerContext, methods_in
from ringway.store import STORE_SERVICE


@contextlib.asynccontextmanager
async def open_revocation(context: PeerContext) -> AsyncIterator[RevocationClient]:
    client = RevocationClient(context)
    if not isinstance(context, HostContext):
        start = await client.catch_up() if context.router.known_hosts() else None
        context.nursery.start_soon(client.follow, start)
    yield client


@contextlib.asynccontextmanager
async def open_revocation_server(context: PeerContext) -> AsyncIterator[None]:
    if isinstance(context, HostContext) and (storage := context.service(STORE_SERVICE).server):
        context.start(RevocationServer(context, storage, context.service(REVOCATION_SERVICE)).run)
    yield


REVOCATION_SERVICE = Declaration(open=open_revocation)
REVOCATION_SERVER = Declaration(open=open_revocation_server, methods=methods_in(protocol))
