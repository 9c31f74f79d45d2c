"""`ringway bench kv`."""

from typing import Any

import click
from click.core import ParameterSource

from ringway_overlay.routing import DEFAULT_OVERLAY
from ringway_tools.bench.hosts import scratch_folder
from ringway_tools.bench.kv import growth, workload
from ringway_tools.cli.common import terminal
from ringway_tools.cli.common.options import COPIES, json_option, sizes_up_to
from ringway_tools.cli.common.running import run
from ringway_tools.system import allow_many_sockets

_MOST_KEYS = 100_000_000
_GROWTH_COLUMNS = {
    "keys": "KEYS",
    "put_cpu_ms": "PUT CPU ms",
    "get_cpu_ms": "GET CPU ms",
    "put_p99_ms": "PUT p99 ms",
    "get_p99_ms": "GET p99 ms",
    "peak_memory_mb": "MEMORY MB",
    "disk_mb": "DISK MB",
}


@click.command(context_settings={"show_default": True})
@click.option("--overlay", default=DEFAULT_OVERLAY, help="The geometry.")
@click.option("--peers", type=click.IntRange(1, 2000), default=64, metavar="N")
@click.option("--replicas", type=COPIES, default=3, metavar="N")
@click.option("--read", type=COPIES, metavar="N", help="The read quorum, if not a majority.")
@click.option("--write", type=COPIES, metavar="N", help="The write quorum, if not a majority.")
@click.option("--fail", type=float, default=0.3, metavar="F", help="The share of peers that stop.")
@click.option("--on-disk", is_flag=True, help="Keep the data in temporary files, not in memory.")
@click.option(
    "--keys",
    "sizes",
    type=sizes_up_to(_MOST_KEYS),
    metavar="N[,N...]",
    help="Instead, measure one host on disk, as its bucket grows to each of these sizes.",
)
@click.option(
    "--operations",
    type=click.IntRange(1, 1_000_000),
    default=1000,
    metavar="N",
    help="So many puts, and as many gets.",
)
@click.option("--seed", type=int, default=1, metavar="S", help="For the choice of keys and peers.")
@json_option
def kv(
    sizes: list[int] | None, on_disk: bool, operations: int, seed: int, json: bool, **swarm: Any
) -> None:
    """Time puts and gets among peers on loopback UDP, then gets just after many have stopped.

    It makes a network of its own, and leaves nothing behind.
    """
    if sizes:
        source = click.get_current_context().get_parameter_source
        if given := [name for name in swarm if source(name) is not ParameterSource.DEFAULT]:
            raise click.UsageError(f"--keys measures one host, so --{given[0]} does not apply")
        _measure_growth(sizes, operations, seed, json)
    else:
        _measure_swarm(workload.Workload(operations=operations, seed=seed, **swarm), on_disk, json)


def _measure_swarm(wanted: workload.Workload, on_disk: bool, json: bool) -> None:
    if not 0 <= wanted.fail < 1:
        raise click.UsageError("--fail is a share of the peers, from 0 to under 1")
    if max(wanted.read or 1, wanted.write or 1) > min(wanted.replicas, wanted.peers):
        raise click.UsageError("a quorum cannot be more than the replicas, or than the peers")
    allow_many_sockets()
    with scratch_folder() as folder, terminal.progress("starting") as report:
        row = run(workload.measure, wanted, folder if on_disk else None, report)
    if json:
        terminal.show_json(row)
        return
    terminal.show_table(
        ("OPERATION", "CPU ms", "p50 ms", "p99 ms"),
        [
            (name, *(f"{row[f'{name}_{figure}_ms']:,}" for figure in ("cpu", "p50", "p99")))
            for name in ("put", "get")
        ],
    )
    terminal.show(
        f"\nThat includes upkeep, which alone takes {row['idle_cpu_ms_per_s']} ms of CPU a second.",
        f"{row['gets_right']:,} of {wanted.operations:,} gets were right.",
    )
    if after := row.get("after_stop"):
        terminal.show(
            f"Just after {after['stopped']} of {wanted.peers} peers stopped, {after['right']:,} "
            f"were right, {after['unavailable']:,} unavailable and {after['wrong']:,} wrong: "
            f"p50 {after['p50_ms']:,.0f} ms, p99 {after['p99_ms']:,.0f} ms."
        )


def _measure_growth(sizes: list[int], operations: int, seed: int, json: bool) -> None:
    with scratch_folder() as folder, terminal.progress("starting") as report:
        rows = run(growth.measure, sizes, operations, seed, folder, report)
    if json:
        terminal.show_json(*rows)
    else:
        lines = ([f"{row[key]:,}" for key in _GROWTH_COLUMNS] for row in rows)
        terminal.show_table(list(_GROWTH_COLUMNS.values()), lines)
