"""Mailboxes as a service: readers and hosts. The publisher's side is a hook of pub/sub."""

import contextlib
from collections.abc import AsyncIterator

from ringway.mailbox import protocol
from ringway.mailbox.hosting import PostOffice
from ringway.mailbox.mailboxes import Mailboxes
from ringway.permissions import pattern_right
from ringway.service import Declaration, HostContext, PeerContext, methods_in
from ringway.store import STORE_SERVICE


@contextlib.asynccontextmanager
async def open_mailboxes(context: PeerContext) -> AsyncIterator[Mailboxes]:
    if isinstance(context, HostContext) and (storage := context.service(STORE_SERVICE).server):
        PostOffice(context, storage)
    yield Mailboxes(context)


MAILBOX_SERVICE = Declaration(
    open=open_mailboxes,
    flush=Mailboxes.finish,
    rights=[pattern_right(protocol.MAILBOX)],
    methods=methods_in(protocol),
)
