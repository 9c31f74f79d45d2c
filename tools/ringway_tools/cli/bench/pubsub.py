"""`ringway bench pubsub`."""

import dataclasses
from typing import get_args

import click

from ringway_tools.bench.protocol import Api
from ringway_tools.bench.pubsub.run import compare, measure
from ringway_tools.bench.pubsub.workloads import WORKLOADS, Workload
from ringway_tools.cli.common import terminal
from ringway_tools.cli.common.options import json_option
from ringway_tools.cli.common.running import run
from ringway_tools.rows import Row

_HEADER = ("WORKLOAD", "API", "EVENTS", "RESULT", "PUBLISHER CPU", "SUBSCRIBERS CPU")


def _parse_apis(context: click.Context, option: click.Parameter, text: str) -> list[Api]:
    """Trio comes first, since the others are compared with it."""
    choice = click.Choice(get_args(Api))
    chosen = [choice.convert(each, option, context) for each in text.split(",")]
    return [api for api in get_args(Api) if api in chosen]


@click.command()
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
        for batched in (False, True) if workload.also_batched else (False,):
            label, rows = f"{name}, batched" if batched else name, dict[Api, Row]()
            for api in apis:
                with terminal.progress(f"{label}, on {api}"):
                    row = rows[api] = run(measure, workload, batched=batched, api=api)
                if compares:
                    row |= compare(row, rows["trio"])
                if json:
                    terminal.show_json(row)
                lines.append((label, api, f"{workload.events:,}", *_results(workload, row)))
    if not json:
        terminal.show_table(_HEADER + ("OF TRIO'S",) * compares, lines)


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
