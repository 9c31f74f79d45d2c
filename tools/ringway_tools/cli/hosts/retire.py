"""`ringway retire`."""

import re

import click

from ringway import BadInput, GroupStatus, Id, Peer
from ringway.network.home import Profile, read_key
from ringway.open import remedy_for
from ringway_overlay.link import Contact
from ringway_tools.arguments import find_host
from ringway_tools.cli.common import terminal
from ringway_tools.cli.common.options import Target, json_option, network_options
from ringway_tools.errors import NotFound
from ringway_tools.groups import names_of
from ringway_tools.swarm.plan import Plan, mark_retired, peer_ids

_WHOLE_ID = re.compile(r"[0-9a-fA-F]{64}")


@click.command()
@click.argument("name", required=False, metavar="[PEER]")
@click.option("--force", is_flag=True, help="Even a dead host that `health` does not list.")
@json_option
@network_options
def retire(name: str | None, force: bool, json: bool, target: Target) -> None:
    """Remove a host for good, and wait until others have its shards and groups.

    PEER is its address or the start of its id; by default, this machine's host. A host that is
    running stops by itself once it holds nothing more.
    """
    profile = target.chosen().profile
    in_swarm = peer_ids(profile) if profile and profile.is_swarm else {}
    own = _own_host(profile)
    if name is None and own is None:
        raise BadInput("this machine runs no `ringway peer` for this network: name the host")

    async def main(peer: Peer) -> tuple[Id, list[GroupStatus]]:
        host = own if name is None else await _resolve(name, peer, _known_here(profile), force)
        assert host is not None
        report(f"copying the shards and groups of {host.short}")
        await peer.retire(host)
        groups = await peer.raft_status()
        return host, [each for each in groups if any(m.host == host for m in each.members)]

    with terminal.progress("finding the host") as report:
        host, stuck = target.with_peer(main)
    if profile and host in in_swarm and not stuck:  # or `swarm up` could not restore the majority
        mark_retired(profile, in_swarm[host])
    if json:
        terminal.show_json({"retired": host.hex(), "still_in": [each.name for each in stuck]})
    else:
        terminal.say(f"retired host {host}; its shards are copied")
    if stuck:
        terminal.say(
            f"warning: with no majority in reach, {names_of(stuck)} cannot drop {host.short}: "
            f"{remedy_for(profile)}"
        )


def _own_host(profile: Profile | None) -> Id | None:
    key = profile.host_folder / "identity.key" if profile else None
    return read_key(key).id if key and key.exists() else None


def _known_here(profile: Profile | None) -> list[Contact]:
    """The hosts whose state is on this machine, which can be named even when they are dead."""
    hosts = [Contact(own, ())] if (own := _own_host(profile)) is not None else []
    if profile and profile.is_swarm:
        addresses = Plan.load(profile).addresses
        for host, number in peer_ids(profile).items():
            hosts.append(Contact(host, tuple(filter(None, addresses[number : number + 1]))))
    return hosts


async def _resolve(name: str, peer: Peer, known_here: list[Contact], force: bool) -> Id:
    if force and _WHOLE_ID.fullmatch(name):
        return Id(name, 16)
    live = [each.host for each in await peer.members()]
    if at_address := [host.id for host in live if name in host.addresses]:
        return at_address[0]  # a dead host may have listened there before
    absent = [Contact(host, ()) for host in (await peer.health()).absent]
    try:
        return find_host(
            name.lower(), list({h.id: h for h in absent + known_here + live}.values())
        ).id
    except NotFound:
        raise NotFound(
            f"no host is known by {name!r}: for a dead one, give all 64 digits, and --force"
        ) from None
