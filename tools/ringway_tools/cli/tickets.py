"""Letting others in: `ringway invite`, `join` and `id`."""

import dataclasses
import itertools
import sys
import time
from pathlib import Path

import click

from ringway import BadInput, invitations
from ringway.home import Home, Profile, is_owners, new_identity, read_key
from ringway_overlay.access import HOST, Credentials, Revoked, Ticket
from ringway_overlay.world.address import is_local
from ringway_tools.arguments import duration
from ringway_tools.cli import issued, terminal
from ringway_tools.cli.options import Target, json_option, network_options, root_key_option
from ringway_tools.payloads import as_json

_MAX_TICKET = 64 << 10

_Saved = dict[Profile, Ticket | None]  # None if it is damaged


@click.command()
@click.option("--as-host", is_flag=True, help="Every right: for a machine that stays up.")
@click.option(
    "--allow",
    multiple=True,
    metavar="RIGHT",
    help="pub:PATTERN or sub:PATTERN, either with ' where FILTER'; read:BUCKET/PREFIX or "
    "write:BUCKET/PREFIX; mailbox:, serve: or call:PATTERN; inspect; or client, for all.",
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
    entrance = target.entrance()
    issuer = entrance.credentials
    if root_key:
        issuer = Credentials.of_root(issuer.network, read_key(root_key))
    contacts = [*target.contacts, *entrance.contacts]
    ticket = invitations.invite(
        issuer,
        allow=allow + more,
        as_host=as_host,
        name=name,
        ttl=ttl,
        to=to,
        contacts=contacts,
        throwaway=new_identity(),
        wall_time=time.time(),
    )
    if entrance.profile:
        issued.record(entrance.profile, ticket.chain)
    for right in allow + more:
        if right.startswith(("read:", "write:")) and right.endswith(("*", ">")):
            terminal.say(f"note: {right!r} ends in a prefix, in which {right[-1]} is no wildcard")
    if not contacts:
        terminal.say(
            "note: no host has run yet, so this ticket has no address and its holder will need "
            "--contact; start `ringway peer` first, or give --contact here"
        )
    elif all(map(is_local, contacts)) and not (entrance.profile and entrance.profile.is_swarm):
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


@click.command()
@click.argument("ticket", metavar="TICKET|-")
@click.option("--name", help="Save the network under this name, instead of its own.")
@network_options
def join(ticket: str, name: str | None, target: Target) -> None:
    """Save a ticket's network, and make it current. Peers that run from it take the new ticket.

    With -, the ticket is read from standard input, which keeps it out of the process list.
    """
    home, given = Home(), read_ticket(ticket)
    given.chain.check_current(time.time())
    saved = {profile: profile.sound_ticket() for profile in home.profiles()}
    aliases = [p for p, old in saved.items() if old and old.network.id == given.network.id]
    if revoked := issued.revoked_in(aliases).intersection(given.chain.ids):
        raise Revoked(min(revoked))
    machine = home.identity()
    ours = dataclasses.replace(
        given,
        chain=Credentials.redeem(given, machine).pass_to(machine).chain,
        contacts=tuple(dict.fromkeys(target.contacts + given.contacts)),
        bearer=None,
    )
    profile = _place_for(home, saved, ours, name or target.network)
    renews, running = profile.exists, profile.exists and profile.is_running()
    profile.save(ours)
    home.use(profile)
    is_host = ours.chain.allows(HOST)
    done = "renewed" if renews else "joined"
    terminal.say(f"{done} {profile.name} as a {'host' if is_host else 'client'}; it is now current")
    if running:
        terminal.say("the host that runs here takes the new ticket, and needs no restart")
    elif is_host:
        terminal.say("next: run a host here with `ringway peer`")


@click.command("id")
@json_option
def id_(json: bool) -> None:
    """Print this machine's key, for `ringway invite --to`."""
    key = Home().identity().key.hex()
    terminal.show(as_json({"key": key}) if json else key)


def read_ticket(given: str) -> Ticket:
    """From an argument or, for -, from standard input."""
    if given == "-":
        given = sys.stdin.buffer.read(_MAX_TICKET).decode(errors="replace")
    return Ticket.parse(given)


def _place_for(home: Home, saved: _Saved, ticket: Ticket, name: str | None) -> Profile:
    """The profile that this ticket renews, or else a new one."""

    def is_renewed(profile: Profile) -> bool:
        if not (old := saved.get(profile)):
            return profile.name == (name or ticket.network.name)  # damaged: this may mend it
        demotes = old.chain.allows(HOST) and not ticket.chain.allows(HOST)
        # The owner's capability is what keeps a network from locking itself out.
        is_kept = is_owners(old) and not (name and ticket.chain.expires is None)
        return old.network.id == ticket.network.id and not demotes and not is_kept

    if name:
        if (profile := home.profile(name)).exists and not is_renewed(profile):
            raise BadInput(f"{name} is taken, by another network or by wider rights to this one")
        return profile
    issuers = ticket.chain.as_issued().ids[:-1]  # which it should not replace unasked
    chains = {profile: old.chain for profile, old in saved.items() if old}
    fitting = [p for p in saved if is_renewed(p) and not (p in chains and chains[p].id in issuers)]
    namesakes = [p for p in fitting if p in chains and chains[p].name == ticket.chain.name]
    namesakes = namesakes or fitting
    if len(namesakes) > 1:
        names = " or ".join(each.name for each in namesakes)
        raise BadInput(f"this ticket could renew {names}: say which with --name, or give a new one")
    if namesakes:
        return namesakes[0]
    stem = ticket.network.name
    spare = itertools.chain([stem], (f"{stem[:56]}-{n}" for n in itertools.count(2)))
    return next(profile for profile in map(home.profile, spare) if not profile.exists)
