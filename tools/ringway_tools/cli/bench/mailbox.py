"""`ringway bench mailbox`."""

import click

from ringway_tools.bench.hosts import scratch_folder
from ringway_tools.bench.mailbox.backlog import measure, plan
from ringway_tools.cli.common import terminal
from ringway_tools.cli.common.options import json_option
from ringway_tools.cli.common.running import run
from ringway_tools.rows import Row

_HEADER = ("PHASE", "EVENTS", "EVENTS/s", "BY TENTH", "CLIENT MB", "HOSTS MB", "DISK MB")


@click.command(context_settings={"show_default": True})
@click.option(
    "--events",
    type=click.IntRange(1, 100_000_000),
    default=1_000_000,
    metavar="N",
    help="In each of the two large backlogs.",
)
@click.option(
    "--singly",
    type=click.IntRange(0, 1_000_000),
    metavar="N",
    help="In each of the two whose events are stored one at a time [default: 1% as many]",
)
@json_option
def mailbox(events: int, singly: int | None, json: bool) -> None:
    """Fill a mailbox on three hosts' disks and drain it, on loopback UDP.

    It makes a network of its own, and leaves nothing behind.
    """
    phases = plan(events, events // 100 if singly is None else singly)
    with scratch_folder() as folder, terminal.progress("starting") as report:
        rows = run(measure, phases, folder, report)
    if json:
        terminal.show_json(*rows)
    else:
        terminal.show_table(_HEADER, map(_line, rows))


def _line(row: Row) -> list[str]:
    singly = f", singly from {row['publishers']}" * row["singly"]
    rates, memory = row["by_tenth"], row["client_memory_mb"]
    return [
        row["phase"] + singly,
        f"{row['events']:,}",
        f"{row['events_per_s']:,}",
        f"{min(rates):,} to {max(rates):,}",
        f"{memory[0]} to {memory[-1]}",
        f"{row['hosts_memory_mb']:,}",
        f"{row['disk_mb']:,}",
    ]
