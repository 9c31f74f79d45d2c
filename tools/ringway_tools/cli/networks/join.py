"""`ringway join`, and which saved network a ticket renews."""

import dataclasses
import itertools
import time

import click

from ringway import BadInput
from ringway.network.home import Home, Profile, is_owners
from ringway_overlay.access import HOST, Credentials, Revoked, Ticket
from ringway_tools.cli.common import terminal
from ringway_tools.cli.common.options import Target, network_options, read_ticket
from ringway_tools.cli.networks import issued

_Saved = dict[Profile, Ticket | None]  # None if it is damaged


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
