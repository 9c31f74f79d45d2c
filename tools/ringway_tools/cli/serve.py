"""`ringway serve`."""

import functools
import shutil

import click

from ringway import BadInput
from ringway.calls.protocol import MAX_CONCURRENCY
from ringway.content import check_name
from ringway_overlay.world import open_background
from ringway_tools.cli import terminal
from ringway_tools.cli.options import Target, network_options
from ringway_tools.cli.running import run, wait_until_stopped
from ringway_tools.cli.served_command import handle_with


@click.command()
@click.argument("name")
@click.argument("command", nargs=-1, required=True, metavar="-- COMMAND ...")
@click.option(
    "--idempotent", is_flag=True, help="A call whose server is lost runs again elsewhere."
)
@click.option(
    "--concurrency",
    type=click.IntRange(1, MAX_CONCURRENCY),
    default=16,
    show_default=True,
    metavar="N",
    help="Run at most so many at once.",
)
@network_options
def serve(
    name: str, command: tuple[str, ...], idempotent: bool, concurrency: int, target: Target
) -> int:
    """Run COMMAND for each call to NAME, until Ctrl-C or SIGTERM.

    The request is its standard input, and its standard output is the reply. Any exit status but 0
    is an error for the caller. No shell is involved.
    """
    check_name(name)
    if not shutil.which(command[0]):
        hint = ": give its arguments as separate words" if " " in command[0] else ""
        raise BadInput(f"there is no command {command[0]!r} that can be run{hint}")
    handler = functools.partial(handle_with, command)

    async def main() -> int:
        async with (
            target.open_peer() as peer,
            peer.serve(
                name, handler, idempotent=idempotent, concurrency=concurrency, verbatim=True
            ) as service,
            open_background() as nursery,
        ):
            nursery.start_soon(service.serve_forever)
            status = await wait_until_stopped(f"serving {name}")
            terminal.say("finishing the calls under way; another signal cancels them")
        return status

    return run(main)
