"""`ringway bench memory`."""

import click

from ringway_overlay.routing import DEFAULT_OVERLAY, geometry_names
from ringway_tools.bench.memory import measure
from ringway_tools.cli.common import terminal
from ringway_tools.cli.common.options import json_option, period
from ringway_tools.cli.common.running import run

_COLUMNS = {
    "overlay": "OVERLAY",
    "peers": "PEERS",
    "peer_kb": "kB A PEER",
    "with_interpreter_kb": "WITH THE INTERPRETER",
    "links": "LINKS",
    "tasks": "TASKS",
}


@click.command(context_settings={"show_default": True})
@click.option("--overlay", default=DEFAULT_OVERLAY, metavar="O|all", help="The geometry.")
@click.option("--peers", type=click.IntRange(1, 2000), default=500, metavar="N")
@click.option(
    "--duration", type=period, default="10m", metavar="T", help="Of idling, once it has converged."
)
@json_option
def memory(overlay: str, peers: int, duration: float, json: bool) -> None:
    """Measure the memory of each idle peer in a swarm on loopback UDP.

    It makes a swarm of its own, and leaves nothing behind.
    """
    rows = []
    for each in geometry_names() if overlay == "all" else [overlay]:
        with terminal.progress("starting") as report:
            rows.append(row := run(measure, each, peers, duration, report))
        if json:
            terminal.show_json(row)
    if not json:
        terminal.show_table(list(_COLUMNS.values()), ([row[k] for k in _COLUMNS] for row in rows))
