"""`ringway bench`."""

import dataclasses
import functools
from typing import Any, get_args

import click

from ringway_tools.bench.match import measure as measure_match
from ringway_tools.bench.protocol import Api
from ringway_tools.bench.pubsub import compare
from ringway_tools.bench.pubsub import measure as measure_pubsub
from ringway_tools.bench.workloads import WORKLOADS, Workload
from ringway_tools.cli import terminal
from ringway_tools.cli.bench_kv import kv
from ringway_tools.cli.bench_mailbox import mailbox
from ringway_tools.cli.bench_memory import memory
from ringway_tools.cli.bench_soak import soak
from ringway_tools.cli.options import json_option, sizes_up_to
from ringway_tools.cli.running import run

_PUBSUB_HEADER = ("WORKLOAD", "API", "EVENTS", "RESULT", "PUBLISHER CPU", "SUBSCRIBERS CPU")
_MATCH_COLUMNS = {
    "subscriptions": "SUBSCRIPTIONS",
    "matches_per_event": "MATCHES",
    "index_us": "INDEX µs",
    "scan_us": "SCAN µs",
    "speedup": "SPEEDUP",
    "add_us": "ADD µs",
    "remove_us": "REMOVE µs",
}
_MOST_SUBSCRIPTIONS = 1_000_000

Row = dict[str, Any]


def _parse_apis(context: click.Context, option: click.Parameter, text: str) -> list[Api]:
    """Trio comes first, since the others are compared with it."""
    choice = click.Choice(get_args(Api))
    chosen = [choice.convert(each, option, context) for each in text.split(",")]
    return [api for api in get_args(Api) if api in chosen]


@click.group(commands=[kv, mailbox, memory, soak])
def bench() -> None:
    """Measure speed, memory and endurance on this machine."""


@bench.command()
@click.option(
    "--workload",
    "names",
    type=click.Choice(list(WORKLOADS)),
    multiple=True,
    help="May be repeated [default: all]",
)
@click.argument("more", type=click.Choice(list(WORKLOADS)), nargs=-1, metavar="")
@click.option(
    "--events",
    type=click.IntRange(1, 2_000_000),
    metavar="N",
    help="So many in each run, instead of the workload's own number.",
)
@click.option(
    "--api",
    "apis",
    default="trio",
    callback=_parse_apis,
    metavar="A[,A...]",
    help="Any of trio, asyncio and sync. With trio, the others are compared with it.",
    show_default=True,
)
@json_option
def pubsub(
    names: tuple[str, ...], more: tuple[str, ...], events: int | None, apis: list[Api], json: bool
) -> None:
    """Send events from one process to another, on loopback UDP, and check that all arrive.

    It makes a network of its own, and leaves nothing behind.
    """
    lines, compares = [], "trio" in apis and len(apis) > 1
    for name in dict.fromkeys(names + more or WORKLOADS):
        workload = dataclasses.replace(WORKLOADS[name], events=events or WORKLOADS[name].events)
        for batched in (False, True) if name == "stream" else (False,):
            label, rows = f"{name}, batched" if batched else name, dict[Api, Row]()
            for api in apis:
                with terminal.progress(f"{label}, on {api}"):
                    measure = functools.partial(measure_pubsub, workload, batched=batched, api=api)
                    row = rows[api] = run(measure)
                if compares:
                    row |= compare(row, rows["trio"])
                if json:
                    terminal.show_json(row)
                lines.append((label, api, f"{workload.events:,}", *_results(workload, row)))
    if not json:
        terminal.show_table(_PUBSUB_HEADER + ("OF TRIO'S",) * compares, lines)


@bench.command(context_settings={"show_default": True})
@click.option(
    "--subscriptions",
    "sizes",
    type=sizes_up_to(_MOST_SUBSCRIPTIONS),
    default="10000,100000",
    metavar="N[,N...]",
)
@click.option("--seed", type=int, default=1, metavar="S")
@json_option
def match(sizes: list[int], seed: int, json: bool) -> None:
    """Time the matching index, against trying every subscription's filter in turn."""
    rows: list[Row] = []
    for size in sizes:
        with terminal.progress(terminal.count(size, "subscription")):
            row: Row = measure_match(size, seed=seed)
        rows.append(row)
        row["slowdown"] = round(row["index_us"] / rows[0]["index_us"], 2)
        if json:
            terminal.show_json(row)
    if not json:
        lines = ([f"{row[key]:,}" for key in _MATCH_COLUMNS] for row in rows)
        terminal.show_table(list(_MATCH_COLUMNS.values()), lines)
        if len(rows) > 1:
            terminal.show(
                f"\nAn event takes {rows[-1]['slowdown']} times as long with {sizes[-1]:,} "
                f"subscriptions as with {sizes[0]:,}."
            )


def _results(workload: Workload, row: Row) -> list[str]:
    cells = [_headline(workload, row)]
    cells += [f"{row[key]:.2f} s" for key in ("publisher_cpu_s", "subscribers_cpu_s")]
    if "cpu_ratio" in row:
        rate = "" if workload.rate else f"rate {row['rate_ratio']:.2f}, "
        cells.append(f"{rate}CPU {row['cpu_ratio']:.2f}")
    return cells


def _headline(workload: Workload, row: Row) -> str:
    if workload.rate:
        return f"p50 {row['p50_us']:,} µs, p99 {row['p99_us']:,} µs"
    if workload.subscribers > 1 and not workload.selective:
        return f"{row['deliveries_per_s']:,} deliveries/s"
    return f"{row['events_per_s']:,} events/s"
