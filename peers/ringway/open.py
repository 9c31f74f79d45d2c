"""Opening a peer on the real network."""

import contextlib
import os
from collections.abc import AsyncIterator, Sequence
from pathlib import Path

import msgspec
import trio

from ringway.inspection import Internals
from ringway.lifecycle import restore, run_peer
from ringway.network.choice import choose_network
from ringway.network.home import Profile, is_owners, new_identity
from ringway.network.renewal import follow_profile
from ringway.network.state_folder import SavedSettings, StateFolder, open_state, shortcuts_to
from ringway.peer import Peer
from ringway.raft import Remedy
from ringway_overlay.access import Credentials, Trust
from ringway_overlay.errors import BadInput, Unavailable
from ringway_overlay.tasks import open_background
from ringway_overlay.world import format_address, parse_address
from ringway_overlay.world.address import is_local, is_loopback
from ringway_overlay.world.disk import FolderDisk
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
    restored: bool = False,
) -> AsyncIterator[Peer]:
    """Enter a network: the ticket's, the named one, or else the current one.

    `state` is a folder that keeps the peer's identity and data; without it, both are new each time.
    A client keeps copies of `everywhere` buckets there, and can then open with no network.
    A `host` is a member of the overlay, at `listen`, known to others by `announce` if that differs.
    One that they cannot reach raises `Unavailable`.
    Say that its state is `restored` if that has come back with a machine's image.
    `contacts` are further addresses to get in by. Leaving normally, or by `sys.exit`, flushes.
    An exception flushes for up to 5 s, and goes on. Cancellation and Ctrl-C close at once.
    """
    if not trio.lowlevel.in_trio_task():
        raise BadInput("ringway.open_peer is for Trio: under asyncio, use ringway.asyncio")
    if not host and (listen or announce):
        raise BadInput("only a host listens: pass host=True as well")
    given = [format_address(parse_address(each)) for each in _as_list(contacts)]
    with contextlib.nullcontext() if state is None else open_state(Path(state)) as kept:
        if kept and restored:
            kept.mark_restored()
        identity = kept.identity if kept else new_identity()
        chosen = choose_network(ticket, network, identity)
        profile, credentials = chosen.profile, chosen.credentials.pass_to(identity)
        try:
            if not given:
                chosen.require_running()
        except Unavailable:
            if host or not kept or not await _works_offline(kept, credentials):
                raise
        before = kept.settings(credentials.network) if kept else None
        announced = tuple(_as_list(announce))
        if host:
            usual = chosen.default_listen([*given, *announced])
            listen, announced = choose_addresses(listen, announced, before, usual)
        # A client with no state shares the contacts that it learns with this machine's commands.
        disk = kept.disk if kept else FolderDisk(profile.folder) if profile and not host else None
        founder = bool(profile and is_owners(profile.ticket())) and not given
        async with (
            open_real_world(disk) as world,
            run_peer(
                world,
                credentials,
                [*given, *chosen.contacts],
                listen=listen,
                announce=announced,
                shortcuts=shortcuts_to(profile.host_folder) if profile else None,
                founder=founder,
                mark=profile.founding_mark if profile else None,
                tuning=[remedy_for(profile)],
                returning=bool(kept and kept.returning),
                keeps_copies=kept is not None,
            ) as peer,
            open_background() as nursery,
        ):
            if kept and before:
                if listen:
                    bound = format_address(
                        (parse_address(listen)[0], Internals(peer).endpoint.port.address[1])
                    )
                    before = msgspec.structs.replace(before, listen=bound, announce=announced)
                kept.save(before)
            if profile:
                nursery.start_soon(follow_profile, Internals(peer).trust, profile, host)
            yield peer


def remedy_for(profile: Profile | None) -> Remedy:
    if profile and profile.is_swarm:
        return Remedy(
            f"start the peers that are down with `ringway swarm up --name {profile.name}`"
        )
    return Remedy()


def choose_addresses(
    listen: str | None, announce: tuple[str, ...], before: SavedSettings | None, default: str
) -> tuple[str, tuple[str, ...]]:
    """Where a host listens, and what it announces. What is not given is as it was before."""
    if not listen and before and before.listen and not _outgrows(before.listen, announce):
        listen = before.listen
    listen = listen or default
    return listen, announce or (before.announce if before and before.listens_at(listen) else ())


async def _works_offline(state: StateFolder, credentials: Credentials) -> bool:
    async with open_real_world(state.disk) as world:
        restored = await restore(world, Trust(credentials, world.wall_time), is_host=False)
        return any(each.works_offline for each in restored.values())


def _outgrows(listen: str, announced: Sequence[str]) -> bool:
    """Whether others are now to dial a host that listened only on loopback."""
    return is_loopback(parse_address(listen)[0]) and not all(map(is_local, announced))


def _as_list(addresses: str | Sequence[str]) -> list[str]:
    return [addresses] if isinstance(addresses, str) else list(addresses)
