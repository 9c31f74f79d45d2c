"""`ringway swarm`."""

import functools
import random
import time

import click
import trio

from ringway import BadInput, Unavailable, open_peer
from ringway.home import Home, Profile
from ringway_overlay.world import open_background
from ringway_tools.arguments import find_host
from ringway_tools.cli import terminal
from ringway_tools.cli.options import json_option, outer_target, saved_networks, set_option
from ringway_tools.cli.overlay import describe
from ringway_tools.cli.running import run
from ringway_tools.cli.web_options import access_options, open_site
from ringway_tools.swarm.choosing import DEFAULT_SIZE, existing_swarm, swarm_to_start
from ringway_tools.swarm.control import open_control
from ringway_tools.swarm.plan import changing, log_file
from ringway_tools.swarm.processes import Child, stop_workers
from ringway_tools.swarm.starting import start_swarm
from ringway_tools.web.access import DEFAULT_LISTEN, Access

_PEERS = click.IntRange(1, 2000)

_name_option = click.option(
    "--name",
    "--network",
    "name",
    shell_complete=saved_networks,
    help="The swarm, if not the current one.",
)


def _chosen(name: str | None) -> Profile:
    return existing_swarm(Home(), name or outer_target().network)


@click.group()
def swarm() -> None:
    """Run a network of real peers on this machine's loopback."""


@swarm.command()
@click.option(
    "-n", "--peers", "size", type=_PEERS, help=f"How many peers [default: {DEFAULT_SIZE}]"
)
@click.option("--overlay", help="The geometry [default: kademlia]")
@click.option("--name", help="What to call it [default: the overlay's name]")
@click.option("--processes", type=click.IntRange(1, 256), help="[default: one for each core]")
@click.option("--detach", is_flag=True, help="Return once it is ready, and leave it running.")
@set_option
@access_options(
    "--web",
    is_flag=False,
    flag_value=DEFAULT_LISTEN,
    metavar="[ADDR]",
    help=f"Serve the dashboard and the gateway too [default: at {DEFAULT_LISTEN}]",
)
def up(
    size: int | None,
    overlay: str | None,
    name: str | None,
    processes: int | None,
    detach: bool,
    settings: dict[str, str],
    access: Access | None,
) -> None:
    """Start a swarm, or resume one, with any of its peers that were killed."""
    if access and detach:
        raise click.UsageError("--web stays in the foreground: after --detach, run `ringway web`")
    began, home = time.monotonic(), Home()
    name = name or outer_target().network
    profile = swarm_to_start(
        home, name=name, overlay=overlay, size=size, processes=processes, settings=settings
    )
    if profile.is_running() and not detach:
        raise BadInput(f"the swarm {profile.name} is running already")
    children: list[Child] = []

    async def start() -> None:
        with changing(profile), terminal.progress("starting processes") as report:
            peers, warning = await start_swarm(profile, children, report)
        if warning:
            terminal.say(f"warning: {warning}")
        current = home.current()
        if current and not current.is_swarm:
            terminal.say(
                f"{current.name} stays current; to use this swarm: --network {profile.name}"
            )
        else:
            home.use(profile)
        took = time.monotonic() - began
        terminal.say(f"ready: {profile.name}, {terminal.count(peers, 'peer')}, in {took:.1f} s")

    async def main() -> None:
        await start()
        if detach:
            while children:
                children.pop().detach()
        else:
            await _outlast(children, profile)

    async def main_with_web(access: Access) -> None:
        async with open_site(access) as serve:
            await start()
            async with open_peer(network=profile.name) as peer, open_background() as nursery:
                nursery.start_soon(serve, peer, profile)
                await _outlast(children, profile)

    try:
        run(functools.partial(main_with_web, access) if access else main)
    finally:
        for child in children:
            child.stop()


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
@click.option("--count", type=_PEERS, default=1, show_default=True, metavar="N")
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
@click.option("--count", type=_PEERS, metavar="N", help="So many, chosen at random.")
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
    terminal.say(f"stopped {profile.name}" if _stop(profile) else f"{profile.name} was not running")


@swarm.command()
@_name_option
def rm(name: str | None) -> None:
    """Stop the swarm, and delete it with its data."""
    profile = _chosen(name)
    _stop(profile)
    Home().remove(profile)
    terminal.say(f"removed {profile.name}")


async def _outlast(children: list[Child], profile: Profile) -> None:
    terminal.say("Ctrl-C stops it")
    while any([child.alive for child in children]):  # noqa: ASYNC110, C419 - this reaps them
        await trio.sleep(0.2)
    if any(child.crashed for child in children):
        raise Unavailable(f"the swarm's processes died: see {log_file(profile)}")


def _stop(profile: Profile) -> int:
    return run(functools.partial(stop_workers, profile))
