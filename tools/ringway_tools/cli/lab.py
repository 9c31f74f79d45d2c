"""`ringway lab`."""

import itertools

import click

from ringway import BadInput
from ringway_overlay.routing import DEFAULT_OVERLAY, geometry_named, geometry_names
from ringway_tools.cli import terminal
from ringway_tools.cli.options import json_option, set_option
from ringway_tools.lab.hops import run_hops
from ringway_tools.lab.setup import Setup

_COLUMNS = ("overlay", "peers", "seed", "lookups", "correct", "mean_hops", "p99_hops", "p50_ms")


def _sizes(text: str) -> list[int]:
    sizes = [int(each) if each.strip().isdecimal() else 0 for each in text.split(",")]
    if min(sizes) < 1:
        raise ValueError(f"{text!r} is not a list of sizes like 64,256,1024")
    return sizes


@click.group()
def lab() -> None:
    """Measure the overlays, in simulation or on loopback UDP."""


@lab.command()
@click.option("--overlay", default=DEFAULT_OVERLAY, show_default=True, help="A geometry, or all.")
@click.option("--peers", type=_sizes, default="64", show_default=True, metavar="N[,N...]")
@click.option("--lookups", type=click.IntRange(1), default=2000, show_default=True, metavar="N")
@click.option("--on", type=click.Choice(["sim", "udp"]), default="sim", show_default=True)
@click.option("--seed", type=click.IntRange(0), default=1, show_default=True, metavar="S")
@click.option("--seeds", type=click.IntRange(1), default=1, metavar="N", help="Repeat so often.")
@set_option
@json_option
def hops(
    overlay: str,
    peers: list[int],
    lookups: int,
    on: str,
    seed: int,
    seeds: int,
    settings: dict[str, str],
    json: bool,
) -> None:
    """Count the hops of lookups in a converged overlay."""
    overlays = _parameters(geometry_names() if overlay == "all" else [overlay], settings)
    results = []
    for name, size, each in itertools.product(overlays, peers, range(seed, seed + seeds)):
        with terminal.progress(f"{name}: {size:,} peers, seed {each}"):
            results.append(run_hops(Setup(on, name, overlays[name], size, each), lookups))
        if json:
            terminal.show(terminal.as_json(results[-1]))
    if not json:
        terminal.show_table(_COLUMNS, [[row[column] for column in _COLUMNS] for row in results])


def _parameters(overlays: list[str], settings: dict[str, str]) -> dict[str, dict[str, int | str]]:
    """Each overlay takes the settings that it knows. One that none knows is an error."""
    kinds = {name: geometry_named(name).parameters_type for name in overlays}
    known = {field for kind in kinds.values() for field in kind.__struct_fields__}
    if unknown := [name for name in settings if name not in known]:
        raise BadInput(f"there is no setting {unknown[0]!r}; there are {', '.join(sorted(known))}")
    return {
        name: kind.parse(
            {k: v for k, v in settings.items() if k in kind.__struct_fields__}
        ).as_dict()
        for name, kind in kinds.items()
    }
