"""`ringway lab faults`."""

import click

from ringway import BadInput
from ringway_tools.cli.lab_options import lab_options, require_copies, strikes_option
from ringway_tools.cli.lab_values import several
from ringway_tools.lab.faults.mixed import KINDS, Mixed
from ringway_tools.lab.setup import Setup


@click.command()
@lab_options("sim", peers=12)
@click.option(
    "--operations",
    type=click.IntRange(1, 10_000),
    default=Mixed.operations,
    metavar="N",
    help="Of all services together.",
)
@strikes_option
@click.option(
    "--kinds",
    type=several(str),
    default=Mixed.kinds,
    metavar="K[,K...]",
    show_default=False,
    help=f"Of {', '.join(KINDS)}.  [default: all]",
)
def faults(setup: Setup, operations: int, strikes: int, kinds: list[str]) -> list[Mixed]:
    """Check pub/sub, buckets, mailboxes, calls and revocation together, under faults."""
    require_copies(setup)
    if unknown := [kind for kind in kinds if kind not in KINDS]:
        raise BadInput(f"there is no kind of fault {unknown[0]!r}; there are {', '.join(KINDS)}")
    return [Mixed(operations, strikes, ",".join(kinds))]
