"""Looking at the overlay: `ringway lookup`, `table` and `members`."""

import click

from ringway import Peer, Snapshot
from ringway_overlay.link import Contact
from ringway_tools.arguments import find_host
from ringway_tools.cli.common import terminal
from ringway_tools.cli.common.options import Target, json_option, network_options


@click.command()
@click.argument("key")
@click.option("--trace", is_flag=True, help="Show each hop.")
@json_option
@network_options
def lookup(key: str, trace: bool, json: bool, target: Target) -> None:
    """Find the host that owns KEY."""
    route = target.with_peer(lambda peer: peer.lookup(key))
    if json:
        path = [host.hex() for host in route.path]
        report = {"key": route.key.hex(), "owner": path[-1], "hops": route.hops, "path": path}
        terminal.show_json(report)
        return
    terminal.show(f"key    {route.key}", f"owner  {route.owner}", f"hops   {route.hops}")
    if trace:
        terminal.show(*(f"{hop:>5}  {host}" for hop, host in enumerate(route.path)))


@click.command()
@click.argument("peer")
@json_option
@network_options
def table(peer: str, json: bool, target: Target) -> None:
    """Show a host's routing table. PEER is its address, or the start of its id."""
    snapshots = {each.host: each for each in _survey(target)}
    snapshot = snapshots[find_host(peer, list(snapshots))]
    entries = [(name, host) for name, section in snapshot.sections.items() for host in section]
    if json:
        terminal.show_json(*({"section": n, **describe(host)} for n, host in entries))
    else:
        terminal.say(f"the table of {snapshot.host}")
        rows = [(name, host.id.hex()[:16], " ".join(host.addresses)) for name, host in entries]
        terminal.show_table(("SECTION", "ID", "ADDRESS"), rows)


@click.command()
@json_option
@network_options
def members(json: bool, target: Target) -> None:
    """List the hosts that answer."""
    hosts = [(each.host, len({c.id for c in each.contacts()})) for each in _survey(target)]
    if json:
        terminal.show_json(*({**describe(host), "knows": n} for host, n in hosts))
    else:
        rows = [(host.id, " ".join(host.addresses), knows) for host, knows in hosts]
        terminal.show_table(("ID", "ADDRESS", "KNOWS"), rows)


def describe(host: Contact) -> dict[str, str]:
    return {"id": host.id.hex(), "address": host.addresses[0]}


def _survey(target: Target) -> list[Snapshot]:
    with terminal.progress("asking the hosts"):
        return target.with_peer(Peer.members)
