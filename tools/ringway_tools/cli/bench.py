"""`ringway bench`."""

import click

from ringway_tools.cli.bench_kv import kv
from ringway_tools.cli.bench_mailbox import mailbox
from ringway_tools.cli.bench_match import match
from ringway_tools.cli.bench_memory import memory
from ringway_tools.cli.bench_pubsub import pubsub
from ringway_tools.cli.bench_soak import soak


@click.group(commands=[kv, mailbox, match, memory, pubsub, soak])
def bench() -> None:
    """Measure speed, memory and endurance on this machine."""
