"""`ringway lab mailbox`."""

import click

from ringway_tools.cli.lab_options import lab_options, require_copies, strikes_option
from ringway_tools.lab.mailbox.ordeal import MailOrdeal
from ringway_tools.lab.setup import Experiment, Setup


@click.command()
@lab_options("sim", "udp", peers=12)
@click.option("--events", type=click.IntRange(1, 10_000), default=300, metavar="N")
@strikes_option
def mailbox(setup: Setup, events: int, strikes: int) -> list[Experiment]:
    """Check the promises of mailboxes under faults.

    Faults are drawn from loss, partitions, crashes and restarts of hosts, and crashes of readers.
    On UDP there is no loss.
    """
    require_copies(setup)
    return [MailOrdeal(events, strikes)]
