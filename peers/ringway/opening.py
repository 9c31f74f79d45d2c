"""Opening a peer on the real network."""

import contextlib
import os
from collections.abc import AsyncIterator, Sequence
from pathlib import Path

from ringway.entry import find_entry
from ringway.home import keep_key, new_identity
from ringway.peer import Peer, run_peer
from ringway_overlay.errors import BadInput
from ringway_overlay.world import Disk, format_address, parse_address
from ringway_overlay.world.disk import FolderDisk, MemoryDisk, claim
from ringway_overlay.world.real import open_real_world


@contextlib.asynccontextmanager
async def open_peer(
    ticket: str | None = None,
    *,
    network: str | None = None,
    state: str | os.PathLike[str] | None = None,
    host: bool = False,
    listen: str | None = None,
    announce: str | Sequence[str] = (),
    contacts: str | Sequence[str] = (),
) -> AsyncIterator[Peer]:
    """Enter a network: the ticket's, the named one, or else the current one.

    `state` is a folder that keeps the peer's identity and data; without it, both are new each time.
    A `host` is a member of the overlay, at `listen`, known to others by `announce` if that differs.
    `contacts` are further addresses to get in by. Leaving the block normally flushes.
    """
    if not host and (listen or announce):
        raise BadInput("only a host listens: pass host=True as well")
    given = [format_address(parse_address(each)) for each in _as_list(contacts)]
    with contextlib.ExitStack() as stack:
        disk: Disk
        if state is None:
            identity = new_identity()
            entry = find_entry(ticket, network)
            # A client shares the contacts that it learns with this machine's other commands.
            disk = FolderDisk(entry.profile.folder) if entry.profile and not host else MemoryDisk()
        else:
            folder = Path(state)
            stack.enter_context(claim(folder))
            identity = keep_key(folder / "identity.key")
            entry = find_entry(ticket, network, identity)
            entry.check_state(folder)
            disk = FolderDisk(folder)
        if not given:
            entry.require_running()
        async with (
            open_real_world(disk) as world,
            run_peer(
                world,
                entry.credentials.pass_to(identity),
                [*given, *entry.contacts],
                listen=(listen or entry.default_listen(given)) if host else None,
                announce=_as_list(announce),
                founder=entry.founder and not given,
            ) as peer,
        ):
            yield peer


def _as_list(addresses: str | Sequence[str]) -> list[str]:
    return [addresses] if isinstance(addresses, str) else list(addresses)
