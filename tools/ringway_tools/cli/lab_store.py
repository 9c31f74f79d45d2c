"""`ringway lab store`."""

import click

from ringway_tools.cli.lab_options import lab_options, require_copies, strikes_option
from ringway_tools.cli.lab_values import period
from ringway_tools.lab.setup import Experiment, Setup
from ringway_tools.lab.store.ordeal import StoreOrdeal
from ringway_tools.lab.store.replacement import Replacement


@click.command()
@lab_options("sim", "udp", peers=12)
@click.option("--operations", type=click.IntRange(1, 10_000), default=300, metavar="N")
@strikes_option
@click.option(
    "--replace-every",
    type=period,
    metavar="T",
    help="Instead, replace all hosts one by one, by crashes so far apart.",
)
@click.option(
    "--keys", type=click.IntRange(1, 10_000), default=200, metavar="N", help="For --replace-every."
)
def store(
    setup: Setup, operations: int, strikes: int, replace_every: float | None, keys: int
) -> list[Experiment]:
    """Check the store's promises under faults.

    Faults are drawn from loss, partitions, crashes, restarts, wiped disks and skewed clocks.
    On UDP there is no loss and no skew.
    """
    require_copies(setup)
    return [Replacement(replace_every, keys) if replace_every else StoreOrdeal(operations, strikes)]
