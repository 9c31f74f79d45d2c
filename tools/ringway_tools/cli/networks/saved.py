"""Making and choosing networks: `ringway init` and `ringway network`."""

from pathlib import Path

import click

from ringway import BadInput, Id
from ringway.network.home import Home, Profile
from ringway.network.host_folders import HostFolder, host_folders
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

_SHORTEST_ID = 8  # digits that name a network to remove, so that a slip deletes nothing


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
    """List, choose and remove saved networks, and find their hosts' data."""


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
@json_option
def folders(json: bool) -> None:
    """List the state folders that hosts have in this machine's data folder."""
    home = Home()
    profiles, rows = home.profiles(), []
    names = {each.network_id(): each.name for each in reversed(profiles)}
    found: list[tuple[str | None, Id | None, HostFolder]]
    found = [(p.name, p.network_id(), HostFolder(p.host_folder)) for p in profiles]
    found += [(names.get(id), id, f) for id in home.hosted_networks() for f in host_folders(id)]
    if found := [each for each in found if each[2].path.is_dir()]:
        with home.locking_hosts():
            rows = [_describe_folder(*each) for each in found]
    if json:
        terminal.show_json(*rows)
    elif rows:
        terminal.show_table(
            ("NETWORK", "HOST", "ADDRESS", "STATUS", "FOLDER"), map(_folder_cells, rows)
        )
    else:
        terminal.say(f"no host has a state folder in {home.folder}")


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
    """Forget a network, with all that this machine has stored for it, its hosts' data too.

    A network that was never saved, and has only hosts' folders here, is named by its id.
    """
    home = Home()
    if not home.profile(name).exists and (unsaved := _unsaved(home, name)) is not None:
        terminal.say(f"removed the data of its hosts in {home.remove_hosts(unsaved)}")
        return
    profile = _saved(name)
    if profile.is_running():
        how = f"`ringway swarm down --name {name}`" if profile.is_swarm else "its `ringway peer`"
        raise BadInput(f"{name} is running on this machine: first stop it ({how})")
    if profile.root_key_file.exists() and not profile.is_swarm and not force:
        raise BadInput(f"this would delete the root key of {name} for good; --force does so")
    network, own = profile.network_id(), [profile.host_folder] * profile.host_folder.exists()
    data = " and ".join(str(each) for each in [*own, home.remove(profile)] if each)
    terminal.say(f"removed {name}" + (f", with the data of its hosts in {data}" if data else ""))
    if network is not None and (kept := home.hosts_folder(network)).exists():
        terminal.say(f"{kept} stays, as the network is saved under another name too")


def _unsaved(home: Home, start: str) -> Id | None:
    """The one network with hosts' folders and no name whose id starts so."""
    saved = {each.network_id() for each in home.profiles()}
    found = [id for id in home.hosted_networks() if id.hex().startswith(start.lower())]
    is_clear = len(start) >= _SHORTEST_ID and len(found) == 1 and found[0] not in saved
    return found[0] if is_clear else None


def _saved(name: str) -> Profile:
    if not (profile := Home().profile(name)).exists:
        raise NotFound(f"there is no network named {name!r}")
    return profile


def _cells(row: dict[str, object]) -> tuple[object, ...]:
    kind = f"live-only {row['kind']}" if row["live_only"] else row["kind"]
    return " *"[bool(row["current"])], row["name"], kind, row["overlay"], row["role"], row["id"]


def _folder_cells(row: dict[str, str | None]) -> tuple[object, ...]:
    network = row["network"] or (row["network_id"] or "")[:_SHORTEST_ID]
    return network, (row["host"] or "-")[:8], row["address"] or "-", row["status"], row["folder"]


def _describe_folder(
    name: str | None, network: Id | None, folder: HostFolder
) -> dict[str, str | None]:
    identity, settings = folder.identity(), folder.settings()
    return {
        "network": name,
        "network_id": None if network is None else network.hex(),
        "host": identity.id.hex() if identity else None,
        "address": settings.listen if settings else None,
        "status": "running"
        if folder.is_running()
        else "retired"
        if folder.is_retired
        else "stopped",
        "folder": str(folder.path),
    }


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
