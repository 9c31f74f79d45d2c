"""The status of many mailboxes, for `ringway mailbox status` and for the dashboard."""

import contextlib
from collections.abc import Iterable

import trio

from ringway import MailboxStatus, NoSuchMailbox, Peer, Unavailable
from ringway_overlay.tasks import for_each

_MAX_CONCURRENT_READS = 32

Backlogs = dict[str, MailboxStatus | Unavailable]


async def read_backlogs(peer: Peer, names: Iterable[str]) -> Backlogs:
    """In order of name. A mailbox that is out of reach does not hide the others."""
    found: Backlogs = {}
    limiter = trio.CapacityLimiter(_MAX_CONCURRENT_READS)

    async def ask(name: str) -> None:
        async with limiter:
            try:
                with contextlib.suppress(NoSuchMailbox):  # it was removed just now
                    found[name] = await peer.mailbox(name).status()
            except Unavailable as error:
                found[name] = error

    await for_each(names, ask)
    return {name: found[name] for name in sorted(found)}
