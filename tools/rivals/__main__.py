"""`python -m rivals`: the same workloads on Ringway and on other libraries, in turn."""

import click
import trio

from ringway import Error
from ringway_tools.bench.pubsub.workloads import WORKLOADS
from ringway_tools.cli.common import terminal
from ringway_tools.cli.common.options import json_option
from ringway_tools.cli.common.running import run
from ringway_tools.rows import Row
from rivals import tables
from rivals.clusters.workloads import GROUPS, NAMES
from rivals.entries import KV, Entry, all_entries, alternate
from rivals.groups import runs as groups
from rivals.libraries import MODULES, missing
from rivals.results import medians, ratios

_REPEATED = "May be repeated [default: all]"


@click.command(context_settings={"show_default": True})
@click.option(
    "--workload",
    "workloads",
    type=click.Choice([*WORKLOADS, KV, *GROUPS, *NAMES, groups.GROUPS]),
    multiple=True,
    help=f"One workload, or a group: {', '.join([*GROUPS, groups.GROUPS])}. {_REPEATED}",
)
@click.option(
    "--library", "libraries", type=click.Choice(list(MODULES)), multiple=True, help=_REPEATED
)
@click.option("--runs", type=click.IntRange(1, 100), default=5, metavar="N", help="Of each.")
@click.option(
    "--size",
    type=click.IntRange(1, 100),
    default=100,
    metavar="PERCENT",
    help="Of the events or operations of pub/sub and kv.",
)
@click.option(
    "--seconds",
    type=click.FloatRange(0.01, 60),
    default=1.0,
    metavar="S",
    help="For which each workload of a group is timed, in each run.",
)
@json_option
def main(
    workloads: tuple[str, ...],
    libraries: tuple[str, ...],
    runs: int,
    size: int,
    seconds: float,
    json: bool,
) -> None:
    """Compare Ringway with other libraries, on loopback, in alternating runs."""
    entries = [
        entry
        for entry in all_entries(size / 100, seconds, workloads)
        if not libraries or entry.library in libraries
    ]
    if not entries:
        raise click.UsageError("none of those libraries runs any of those workloads")
    if lacks := missing(entry.library for entry in entries):
        raise click.ClickException("\n".join([*lacks, "Or choose others with --library."]))
    rows: list[Row] = []
    try:
        for number, entry in alternate(entries, runs):
            measured = zip(entry.labels, _measure(entry, f"run {number} of {runs}"), strict=True)
            rows += (new := [label | {"run": number} | figures for label, figures in measured])
            if json:
                _show_json("run", new)
    finally:
        if rows:  # runs take long, so those that finished outlive an error or Ctrl-C
            _conclude(rows, json)


def _conclude(rows: list[Row], json: bool) -> None:
    middles = medians(rows)
    compared = list(ratios(rows))
    if json:
        _show_json("median", middles)
        _show_json("ratio", compared)
    else:
        tables.show(middles, compared)


def _measure(entry: Entry, turn: str) -> list[Row]:
    what = f"{entry.workload} on {tables.name_of(entry.label)}, {turn}"
    try:
        with terminal.progress(what):
            result = run(entry.measure)
    except trio.BrokenResourceError:
        raise click.ClickException(f"{what}: a process ended early") from None
    except Error as error:
        raise click.ClickException(f"{what}: {error}") from None
    return result if isinstance(result, list) else [result]


def _show_json(kind: str, rows: list[Row]) -> None:
    terminal.show_json(*({"kind": kind} | row for row in rows))


if __name__ == "__main__":
    main(prog_name="python -m rivals")
