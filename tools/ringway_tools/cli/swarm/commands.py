"""`ringway swarm`."""

import random
import time

import click

from ringway import BadInput, Unavailable
from ringway.network.home import Home, Profile
from ringway_tools.arguments import find_host
from ringway_tools.cli.common import terminal
from ringway_tools.cli.common.options import json_option, outer_target, saved_networks
from ringway_tools.cli.common.running import run
from ringway_tools.cli.hosts.overlay import describe
from ringway_tools.cli.swarm.up import PEERS, up
from ringway_tools.swarm.choosing import existing_swarm
from ringway_tools.swarm.control import open_control
from ringway_tools.swarm.plan import changing, log_file
from ringway_tools.swarm.processes import stop_workers

_name_option = click.option(
    "--name",
    "--network",
    "name",
    shell_complete=saved_networks,
    help="The swarm, if not the current one.",
)


def _chosen(name: str | None) -> Profile:
    return existing_swarm(Home(), name or outer_target().network)


@click.group(commands=[up])
def swarm() -> None:
    """Run a network of real peers on this machine's loopback."""


@swarm.command()
@_name_option
@json_option
def status(name: str | None, json: bool) -> None:
    """List the live peers, and say whether the overlay has converged."""
    profile = _chosen(name)

    async def main() -> None:
        async with open_control(profile) as control:
            peers = await control.running()
        ready, overlay = bool(peers) and not control.violations(peers), control.network.overlay
        rows = [{**describe(peer.snapshot.host), "pid": peer.pid} for peer in peers]
        if json:
            report = {"name": profile.name, "overlay": overlay, "ready": ready, "peers": rows}
            terminal.show_json(report)
            return
        state = "ready" if ready else "not converged"
        terminal.show(f"{profile.name}: {terminal.count(len(peers), f'{overlay} peer')}, {state}")
        terminal.show_table(("ID", "ADDRESS", "PID"), [list(row.values()) for row in rows])

    run(main)


@swarm.command()
@click.option("--count", type=PEERS, default=1, show_default=True, metavar="N")
@_name_option
def add(count: int, name: str | None) -> None:
    """Add peers, and wait for the overlay to converge."""
    profile = _chosen(name)

    async def main() -> None:
        with changing(profile), terminal.progress("adding peers") as report:
            async with open_control(profile) as control:
                await control.add(count, report)
                live = len(await control.running())
        terminal.say(f"added {terminal.count(count, 'peer')}; {live} are running")

    run(main)


@swarm.command()
@click.argument("peers", nargs=-1, metavar="[PEER]...")
@click.option("--count", type=PEERS, metavar="N", help="So many, chosen at random.")
@_name_option
@json_option
def kill(peers: tuple[str, ...], count: int | None, name: str | None, json: bool) -> None:
    """Crash peers, without a goodbye. A PEER is an address, or the start of an id."""
    if bool(peers) == bool(count):
        raise click.UsageError("give either --count N or the peers to kill")
    profile = _chosen(name)

    async def main() -> None:
        async with open_control(profile) as control:
            live = {peer.snapshot.host: peer for peer in await control.running()}
            if count and count > len(live):
                raise BadInput(f"only {terminal.count(len(live), 'peer')} can be killed")
            named = dict.fromkeys(find_host(peer, list(live)) for peer in peers)
            victims = list(named) or random.sample(list(live), count or 0)
            await control.crash([live[host] for host in victims])
        if json:
            terminal.show_json(*map(describe, victims))
        else:
            terminal.say("\n".join(f"killed {host}" for host in victims))

    run(main)


@swarm.command()
@click.option("-f", "--follow", is_flag=True, help="Keep printing, until Ctrl-C.")
@_name_option
def logs(follow: bool, name: str | None) -> None:
    """Print what the swarm's processes have logged."""
    path = log_file(_chosen(name))
    if not path.exists():
        raise Unavailable("this swarm has never run")
    with path.open(encoding="utf-8", errors="replace") as log:
        terminal.show(*log.read().splitlines())
        while follow:
            time.sleep(0.2)
            terminal.show(*log.read().splitlines())


@swarm.command()
@_name_option
def down(name: str | None) -> None:
    """Stop the swarm. Its data stays, and `up` resumes it."""
    profile = _chosen(name)
    stopped = run(stop_workers, profile)
    terminal.say(f"stopped {profile.name}" if stopped else f"{profile.name} was not running")


@swarm.command()
@_name_option
def rm(name: str | None) -> None:
    """Stop the swarm, and delete it with its data."""
    profile = _chosen(name)
    run(stop_workers, profile)
    Home().remove(profile)
    terminal.say(f"removed {profile.name}")
