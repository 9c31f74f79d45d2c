"""Making and choosing networks: `ringway init` and `ringway network`."""

from pathlib import Path

import click

from ringway import BadInput
from ringway.network.home import Home, Profile
from ringway_overlay.access import HOST
from ringway_overlay.routing import DEFAULT_OVERLAY
from ringway_tools.cli.common import terminal
from ringway_tools.cli.common.options import (
    json_option,
    live_only_option,
    saved_networks,
    set_option,
)
from ringway_tools.errors import NotFound


@click.command()
@click.option("--overlay", default=DEFAULT_OVERLAY, show_default=True, help="The geometry.")
@click.option("--name", default="default", show_default=True, help="What to call the network.")
@click.option(
    "--root-key",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Write the root key here, to be kept offline, instead of in the data folder.",
)
@live_only_option
@set_option
def init(
    overlay: str, name: str, root_key: Path | None, live_only: bool, settings: dict[str, str]
) -> None:
    """Make a real network, with this machine as its owner, and make it current."""
    home = Home()
    profile = home.create(name, overlay, settings, root_key, live_only=live_only)
    home.use(profile)
    kind = f"live-only {overlay}" if live_only else overlay
    terminal.say(f"made the {kind} network {name}; it is now current")
    terminal.say(f"its root key is {root_key or profile.root_key_file}")
    terminal.say(
        "next: run its first host with `ringway peer --listen 0.0.0.0:7400` (with no --listen, "
        "it is only for this machine), then `ringway invite` others"
    )


@click.group()
def network() -> None:
    """List, choose and remove saved networks."""


@network.command("list")
@json_option
def list_(json: bool) -> None:
    """List the saved networks. The current one has a star."""
    home = Home()
    current = home.current()
    rows = []
    for profile in home.profiles():
        try:
            rows.append({**_describe(profile), "current": profile == current})
        except BadInput as error:
            terminal.say(f"ringway: {error}")
    if json:
        terminal.show_json(*rows)
    elif rows:
        terminal.show_table(("", "NAME", "KIND", "OVERLAY", "ROLE", "ID"), map(_cells, rows))
    else:
        terminal.say("no networks yet: see `ringway swarm up`, `ringway init` and `ringway join`")


@network.command()
@click.argument("name", shell_complete=saved_networks)
def use(name: str) -> None:
    """Make a network the current one."""
    Home().use(_saved(name))
    terminal.say(f"{name} is now current")


@network.command()
@click.argument("name", shell_complete=saved_networks)
@click.option("--force", is_flag=True, help="Even if its root key goes with it.")
def rm(name: str, force: bool) -> None:
    """Forget a network, with all that this machine has stored for it."""
    profile = _saved(name)
    if profile.is_running():
        how = f"`ringway swarm down --name {name}`" if profile.is_swarm else "its `ringway peer`"
        raise BadInput(f"{name} is running on this machine: first stop it ({how})")
    if profile.root_key_file.exists() and not profile.is_swarm and not force:
        raise BadInput(f"this would delete the root key of {name} for good; --force does so")
    Home().remove(profile)
    terminal.say(f"removed {name}")


def _saved(name: str) -> Profile:
    if not (profile := Home().profile(name)).exists:
        raise NotFound(f"there is no network named {name!r}")
    return profile


def _cells(row: dict[str, object]) -> tuple[object, ...]:
    kind = f"live-only {row['kind']}" if row["live_only"] else row["kind"]
    return " *"[bool(row["current"])], row["name"], kind, row["overlay"], row["role"], row["id"]


def _describe(profile: Profile) -> dict[str, object]:
    ticket = profile.ticket()
    return {
        "name": profile.name,
        "kind": "swarm" if profile.is_swarm else "network",
        "overlay": ticket.network.overlay,
        "live_only": ticket.network.live_only,
        "role": "host" if ticket.chain.allows(HOST) else "client",
        "id": ticket.network.id.hex(),
    }
