"""Letting others in: `ringway invite`, and `ringway id` for its --to."""

import time
from pathlib import Path

import click

from ringway.network import invitations
from ringway.network.home import Home, new_identity, read_key
from ringway.peer import RIGHTS
from ringway_overlay.access import Credentials
from ringway_overlay.world.address import is_local
from ringway_tools.arguments import duration
from ringway_tools.cli.common import terminal
from ringway_tools.cli.common.options import Target, json_option, network_options, root_key_option
from ringway_tools.cli.networks import issued
from ringway_tools.payloads import as_json


@click.command()
@click.option("--as-host", is_flag=True, help="Every right: for a machine that stays up.")
@click.option(
    "--allow",
    multiple=True,
    metavar="RIGHT",
    help="pub:PATTERN or sub:PATTERN, either with ' where FILTER'; read:BUCKET/PREFIX or "
    "write:BUCKET/PREFIX; stream:, mailbox:, lock:, group:, serve: or call:PATTERN; inspect; "
    "or client, "
    "for all.",
)
@click.argument("more", nargs=-1, metavar="")
@click.option("--name", metavar="LABEL", help="Subscribers see it as each event's sender.")
@click.option("--ttl", type=duration, metavar="T", help="Expire after this long.")
@click.option("--to", metavar="KEY", help="Only for the machine whose `ringway id` is KEY.")
@root_key_option
@json_option
@network_options
def invite(
    as_host: bool,
    allow: tuple[str, ...],
    more: tuple[str, ...],
    name: str | None,
    ttl: float | None,
    to: str | None,
    root_key: Path | None,
    json: bool,
    target: Target,
) -> None:
    """Print a ticket. Whoever has it gets in, unless --to names a key."""
    if as_host == bool(allow) or (more and not allow):
        raise click.UsageError("give either --as-host, or --allow with one or more rights")
    chosen = target.chosen()
    issuer = chosen.credentials
    if root_key:
        issuer = Credentials.of_root(issuer.network, read_key(root_key))
    contacts = [*target.contacts, *chosen.contacts]
    ticket = invitations.invite(
        issuer,
        RIGHTS,
        allow=allow + more,
        as_host=as_host,
        name=name,
        ttl=ttl,
        to=to,
        contacts=contacts,
        throwaway=new_identity(),
        wall_time=time.time(),
    )
    if chosen.profile:
        issued.record(chosen.profile, ticket.chain)
    for right in allow + more:
        if right.startswith(("read:", "write:")) and right.endswith(("*", ">")):
            terminal.say(f"note: {right!r} ends in a prefix, in which {right[-1]} is no wildcard")
    if not contacts:
        terminal.say(
            "note: no host has run yet, so this ticket has no address and its holder will need "
            "--contact; start `ringway peer` first, or give --contact here"
        )
    elif all(map(is_local, contacts)) and not (chosen.profile and chosen.profile.is_swarm):
        terminal.say(
            "note: this ticket works only on this machine, as all known hosts are on loopback; "
            "for other machines, first run `ringway peer --listen 0.0.0.0:7400`"
        )
    chain = ticket.chain
    report = {
        "ticket": ticket.encode(),
        "id": chain.id.hex(),
        "name": chain.name,
        "expires": chain.expires,
    }
    terminal.show(as_json(report) if json else ticket.encode())


@click.command("id")
@json_option
def id_(json: bool) -> None:
    """Print this machine's key, for `ringway invite --to`."""
    key = Home().identity().key.hex()
    terminal.show(as_json({"key": key}) if json else key)
