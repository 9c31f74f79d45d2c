"""`ringway cap`: showing and listing capabilities, and revoking them."""

import contextlib
import re
import time
from collections.abc import Container, Iterable
from dataclasses import dataclass, field
from pathlib import Path

import click

import ringway
from ringway import BadInput, Denied, Peer, Unavailable
from ringway.inspection import Internals
from ringway.network.choice import ChosenNetwork
from ringway.network.home import new_identity, read_key
from ringway.revocation import REVOCATION_SERVICE
from ringway_overlay import access
from ringway_overlay.access import Chain, Credentials, GrantId, Ticket, format_date
from ringway_overlay.identity import Identity
from ringway_tools.cli.common import options, terminal
from ringway_tools.cli.common.exit_status import DENIED, UNREACHABLE
from ringway_tools.cli.common.options import Target, json_option, network_options
from ringway_tools.cli.common.running import run
from ringway_tools.cli.networks import issued
from ringway_tools.errors import NotFound

_SHORT_ID_DIGITS = 12
_ID = re.compile(r"[0-9a-f]{4,32}")
_ROOT_TICKET_TTL = 600  # seconds for which the root key lets a command in


@dataclass
class _KnownChains:
    """The capabilities that this machine has issued, and those that hosts report in use."""

    chains: list[Chain]
    revoked: set[GrantId]
    in_use: set[GrantId] = field(default_factory=set)

    @classmethod
    def here(cls, chosen: ChosenNetwork) -> "_KnownChains":
        own, profile = chosen.credentials.chain, chosen.profile
        if not profile:
            return cls(family([own]), set())
        revoked = issued.known_revoked(chosen.credentials.network)
        return cls(family([own, *issued.recorded(profile, own.root)]), revoked)

    async def ask(self, peer: Peer) -> None:
        """Delegation is offline, so hosts know only of those that are connected."""
        internals = Internals(peer)
        self.revoked.update(internals.trust.revoked)
        if internals.trust.chain.allows(access.INSPECT):
            hosts = [each.host for each in await peer.members()]
            in_use = await internals.service(REVOCATION_SERVICE).in_use(hosts)
            self.in_use = {chain.id for chain in in_use}
            self.chains = family([*self.chains, *in_use])

    def find(self, prefix: str) -> Chain:
        found = [chain for chain in self.chains if chain.id.hex().startswith(prefix)]
        if not found:
            raise NotFound(
                f"no capability {prefix} was issued here or is in use: give its ticket instead"
            )
        if len(found) > 1:
            raise BadInput(f"{prefix} could be {' or '.join(map(label, found))}")
        return found[0]


@click.group()
def cap() -> None:
    """Show, list and revoke capabilities."""


@cap.command()
@click.argument("ticket", required=False, metavar="[TICKET|-]")
@json_option
@network_options
def show(ticket: str | None, json: bool, target: Target) -> None:
    """Say what a ticket allows, or else this machine's capability. It works offline."""
    if ticket is None:
        credentials = target.chosen().credentials
        given = Ticket(credentials.network, (), credentials.chain)
    else:
        given = options.read_ticket(ticket)
    chain, network, revoked = given.chain, given.network, issued.known_revoked(given.network)
    steps = chain.invitations() or [chain]
    if json:
        report = describe(steps[-1], revoked) | {
            "network": network.name,
            "network_id": network.id.hex(),
            "live_only": network.live_only,
            "bearer": given.bearer is not None,
            "key": chain.holder.hex(),
            "contacts": given.contacts,
            "chain": [describe(each, revoked) for each in steps],
        }
        terminal.show_json(report)
        return
    holder = "whoever has the ticket" if given.bearer else f"the key {chain.holder.hex()}"
    kind = ", live-only" if network.live_only else ""
    terminal.show_table(
        ["capability", steps[-1].id.hex()],
        [["network", f"{network.name} ({network.id.short}){kind}"], ["for", holder]],
    )
    terminal.show("", "It allows only what each of these allows:")
    show_tree(steps, revoked)
    terminal.say("only hosts know of every revocation: `ringway cap list` asks them")


@cap.command("list")
@json_option
@network_options
def list_(json: bool, target: Target) -> int:
    """List the capabilities that were issued here and, with `inspect`, those in use."""
    chosen = target.chosen()

    async def main() -> int:
        known, status = _KnownChains.here(chosen), 0
        try:
            async with target.open_peer() as peer:
                await known.ask(peer)
        except (Unavailable, Denied) as error:
            terminal.say(f"ringway: this is only what this machine knows: {error}")
            status = DENIED if isinstance(error, Denied) else UNREACHABLE
        if json:
            for chain in known.chains:
                report = describe(chain, known.revoked)
                terminal.show_json(report | {"in_use": chain.id in known.in_use})
        else:
            show_tree(known.chains, known.revoked, known.in_use)
        return status

    return run(main)


@cap.command()
@click.argument("which", metavar="ID|TICKET|-")
@options.root_key_option
@click.option("--force", is_flag=True, help="With --root-key: even this machine's own capability.")
@json_option
@network_options
def revoke(which: str, root_key: Path | None, force: bool, json: bool, target: Target) -> None:
    """End a capability for good, and all that were delegated from it."""
    chosen, prefix = target.chosen(), which.strip().lower()
    given = None if _ID.fullmatch(prefix) else _chain_of(which)
    root = read_key(root_key) if root_key else None

    async def main() -> None:
        known = _KnownChains.here(chosen)
        async with _open_as(root, chosen, target) as peer:
            await known.ask(peer)
            chain = given or known.find(prefix)
            if chain.id in chosen.credentials.chain.ids and not (root and force):
                raise BadInput(
                    f"this machine's own capability would end with {label(chain)}: revoke it from "
                    "above, or with --root-key and --force"
                )
            await Internals(peer).service(REVOCATION_SERVICE).revoke(chain, [root] if root else [])
        _report(chain, known, json)

    run(main)


def _chain_of(text: str) -> Chain:
    if text != "-" and "ringway" not in text:
        raise BadInput("give a ticket, or at least 4 digits of an id from `ringway cap list`")
    return options.read_ticket(text).chain.as_issued()


def _open_as(
    root: Identity | None, chosen: ChosenNetwork, target: Target
) -> contextlib.AbstractAsyncContextManager[Peer]:
    """The root key gets in even where this machine's capability has lapsed."""
    if not root:
        return target.open_peer()
    if not target.contacts:
        chosen.require_running()
    ticket = Credentials.of_root(chosen.credentials.network, root).invite(
        new_identity(),
        [access.CLIENT],
        name="",
        contacts=chosen.contacts,
        expires=int(time.time()) + _ROOT_TICKET_TTL,
    )
    return ringway.open_peer(ticket.encode(), contacts=target.contacts)


def _report(chain: Chain, known: _KnownChains, json: bool) -> None:
    below = [each for each in known.chains if chain.id in each.ids[:-1]]
    ending = [each for each in below if status_of(each, known.revoked) == "valid"]
    revoked = {chain.id}
    if json:
        delegations = [describe(each, revoked) for each in ending]
        report = describe(chain, revoked) | {"delegations": delegations}
        terminal.show_json(report)
    elif ending:
        count = terminal.count(len(ending), "known delegation")
        terminal.show(terminal.one_line(f"revoked {label(chain)}, and with it {count}:"))
        show_tree(ending, revoked)
    else:
        terminal.show(terminal.one_line(f"revoked {label(chain)}; no delegation of it is known"))
    terminal.say("whatever else was delegated from it, offline, has ended too")
    if chain.allows(access.HOST):
        terminal.say("hosts that ran under it count toward majorities until `ringway retire`")


def short_id(chain: Chain) -> str:
    return chain.id.hex()[:_SHORT_ID_DIGITS]


def label(chain: Chain) -> str:
    return f"{short_id(chain)} ({chain.name})" if chain.name else short_id(chain)


def family(chains: Iterable[Chain]) -> list[Chain]:
    """Each invitation in any of these chains, once, with parents before their delegations."""
    found = {each.id: each for chain in chains for each in chain.invitations()}
    return sorted(found.values(), key=lambda c: [(e.name, e.id) for e in c.invitations()])


def status_of(chain: Chain, revoked: Container[GrantId]) -> str:
    if any(id in revoked for id in chain.ids):
        return "revoked"
    return "expired" if chain.has_expired(time.time()) else "valid"


def describe(chain: Chain, revoked: Container[GrantId]) -> dict[str, object]:
    above = chain.invitations()[:-1]
    return {
        "id": chain.id.hex(),
        "name": chain.name,
        "rights": chain.grants[-1].rights,
        "expires": chain.expires,
        "status": status_of(chain, revoked),
        "parent": above[-1].id.hex() if above else None,
        "key": chain.holder.hex(),
    }


def show_tree(
    chains: Iterable[Chain], revoked: Container[GrantId], in_use: Container[GrantId] = ()
) -> None:
    def row(chain: Chain) -> list[str]:
        status = status_of(chain, revoked)
        return [
            short_id(chain),
            "  " * (len(chain.invitations()) - 1) + (chain.name or "-"),
            "in use" if status == "valid" and chain.id in in_use else status,
            "never" if chain.expires is None else format_date(chain.expires),
            ", ".join(chain.grants[-1].rights),
        ]

    terminal.show_table(["ID", "NAME", "STATUS", "EXPIRES", "RIGHTS"], map(row, chains))
