"""Working out which network a program means, and as whom it enters."""

import os
from collections.abc import Sequence
from dataclasses import dataclass

from ringway.network.home import Home, Profile
from ringway.network.host_folders import host_identity
from ringway_overlay.access import Credentials, Ticket
from ringway_overlay.errors import BadInput, Unavailable
from ringway_overlay.identity import Identity
from ringway_overlay.world import parse_address
from ringway_overlay.world.address import DEFAULT_PORT, is_loopback


@dataclass(frozen=True)
class ChosenNetwork:
    """The credentials with which to enter a network, and the addresses to enter by."""

    credentials: Credentials
    contacts: list[str]
    profile: Profile | None = None  # where it came from, unless from a ticket

    def require_running(self) -> None:
        profile = self.profile
        if profile and profile.is_swarm and not profile.is_running():
            raise Unavailable(
                f"the swarm {profile.name} is not running: "
                f"start it with `ringway swarm up --name {profile.name}`"
            )

    def default_listen(self, more: Sequence[str]) -> str:
        """Loopback, unless the network's other hosts, or `more` addresses, are elsewhere."""
        hosts = [parse_address(each)[0] for each in [*self.contacts, *more]]
        if far := [host for host in hosts if not is_loopback(host)]:
            return f"{'[::]' if any(':' in host for host in far) else '0.0.0.0'}:{DEFAULT_PORT}"
        if not hosts:
            return f"127.0.0.1:{DEFAULT_PORT}"
        return "[::1]:0" if all(":" in host for host in hosts) else "127.0.0.1:0"


def choose_network(
    ticket: str | None, network: str | None, own: Identity | None = None
) -> ChosenNetwork:
    """A ticket, else the named network, else RINGWAY_TICKET, else the home's choice."""
    if ticket is not None and network is not None:
        raise BadInput("give a ticket or a network's name, not both")
    if ticket is None and network is None:
        ticket = os.environ.get("RINGWAY_TICKET") or None
    if ticket is not None:
        parsed = Ticket.parse(ticket)
        # Only a ticket that was issued to a key on this machine needs the home.
        holder = parsed.bearer or (own if own and own.key == parsed.chain.holder else None)
        holder = holder or host_identity(parsed.network.id, parsed.chain.holder)
        return ChosenNetwork(
            Credentials.redeem(parsed, holder or Home().identity()), [*parsed.contacts]
        )
    home = Home()
    profile = home.choose(network)
    return ChosenNetwork(
        Credentials.redeem(profile.ticket(), home.identity()), profile.contacts(), profile
    )
