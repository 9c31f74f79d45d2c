"""Retained events as a service."""

import contextlib
from collections.abc import AsyncIterator

from ringway.retained import protocol
from ringway.retained.archive import Archive
from ringway.retained.retainer import Retainer
from ringway.service import Declaration, PeerContext, methods_in
from ringway.store import STORE_SERVICE


@contextlib.asynccontextmanager
async def open_retained(context: PeerContext) -> AsyncIterator[Retainer]:
    if storage := context.service(STORE_SERVICE).server:
        Archive(context, storage)
    yield Retainer(context)


RETAINED_SERVICE = Declaration(open=open_retained, methods=methods_in(protocol))
