"""`ringway bench soak`."""

import click

from ringway_overlay.routing import DEFAULT_OVERLAY
from ringway_tools.bench.soak.leaks import MIN_DURATION
from ringway_tools.bench.soak.run import soak_swarm
from ringway_tools.cli.common import terminal
from ringway_tools.cli.common.options import json_option, period
from ringway_tools.cli.common.running import run
from ringway_tools.errors import Misdelivered
from ringway_tools.rows import Row
from ringway_tools.system import allow_many_sockets

_HEADER = ("PROCESS", "GAUGE", "FIRST THIRD", "MIDDLE", "LAST", "AT MOST", "LEVEL")
_LEVEL = {True: "yes", False: "NO", None: "-"}


@click.command(context_settings={"show_default": True})
@click.option("--overlay", default=DEFAULT_OVERLAY, help="The geometry.")
@click.option("--peers", type=click.IntRange(4, 500), default=64, metavar="N", help="Hosts.")
@click.option("--duration", type=period, default="30m", metavar="T")
@click.option("--seed", type=int, default=1, metavar="S")
@json_option
def soak(overlay: str, peers: int, duration: float, seed: int, json: bool) -> None:
    """Keep a swarm under load and churn, and check that it loses nothing and leaks nothing.

    It makes a swarm of its own on loopback UDP, and leaves nothing behind.
    """
    allow_many_sockets()
    with terminal.progress("starting") as report:
        row = run(soak_swarm, overlay, peers, duration, seed, report)
    if json:
        terminal.show_json(row)
    else:
        _show(row)
    if duration < MIN_DURATION:
        shortest = terminal.span(MIN_DURATION)
        terminal.say(f"a run of under {shortest} is too short to judge for leaks")
    if row["violations"]:
        count = terminal.count(row["violations"], "violation")
        raise Misdelivered("\n".join([f"the soak found {count}:", *row["faults"]]))


def _show(row: Row) -> None:
    for title in ("hosts", "visitors", "load"):
        counts = (f"{count:,} {name.replace('_', ' ')}" for name, count in row[title].items())
        terminal.show(f"{title}: {', '.join(counts)}")
    terminal.show(f"failed: {row['failed']:,}", f"cores: {row['cores']}", "")
    terminal.show_table(_HEADER, map(_line, row["gauges"]))


def _line(gauge: Row) -> list[str]:
    figures = (f"{each:,g}" for each in [*gauge["by_third"], gauge["at_most"]])
    return [gauge["process"], gauge["gauge"], *figures, _LEVEL[gauge["level"]]]
