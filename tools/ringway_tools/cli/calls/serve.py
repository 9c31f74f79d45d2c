"""`ringway serve`: a command as a handler, with one process for each call, and never a shell."""

import contextlib
import functools
import os
import signal
import subprocess
import sys
from collections.abc import Sequence

import click
import trio

from ringway import TooLarge, current_caller
from ringway.calls import MAX_VALUE
from ringway.calls.protocol import MAX_CONCURRENCY
from ringway.content import check_name
from ringway_overlay.tasks import open_background, open_nursery
from ringway_tools.arguments import check_program
from ringway_tools.cli.common import terminal
from ringway_tools.cli.common.options import Target, network_options
from ringway_tools.cli.common.running import run, wait_until_stopped
from ringway_tools.payloads import as_input, in_kind

_TERMINATE_TIMEOUT = 2.0  # between SIGTERM and SIGKILL
_POLL_INTERVAL = 0.1  # between checks that a command's children have ended
_STDERR_TAIL_SIZE = 1000  # bytes of standard error that go into a failure's message


class CommandFailed(Exception):
    pass


async def _handle_with(command: Sequence[str], request: object) -> object:
    given, output, stderr_tail = as_input(request), bytearray(), bytearray()
    process = await _start(command)
    assert process.stdin
    assert process.stdout
    assert process.stderr
    async with process.stdin, process.stdout, process.stderr:
        try:
            async with open_nursery() as nursery:
                nursery.start_soon(_feed, process.stdin, given)
                nursery.start_soon(_pass_on, process.stderr, stderr_tail)
                await _collect(process.stdout, output)
                status = await process.wait()
                # What it left running may hold the other pipes for ever.
                nursery.cancel_scope.deadline = trio.current_time() + _TERMINATE_TIMEOUT
        except BaseException:
            with trio.CancelScope(shield=True):
                await _end(process)
            raise
    if status:
        ending = f"exit status {status}" if status > 0 else f"killed by signal {-status}"
        said = stderr_tail.decode(errors="replace").strip()
        raise CommandFailed(f"{ending}: {said}" if said else ending)
    return in_kind(bytes(output), request)


async def _start(command: Sequence[str]) -> trio.Process:
    """Start it in a process group, so that its children end with it and Ctrl-C lets it finish."""
    pipe = subprocess.PIPE
    start = functools.partial(
        trio.lowlevel.open_process, command, stdin=pipe, stdout=pipe, stderr=pipe
    )
    if sys.platform == "win32":
        return await start(env=_environment(), creationflags=subprocess.CREATE_NEW_PROCESS_GROUP)
    return await start(env=_environment(), start_new_session=True)


def _environment() -> dict[str, str]:
    caller = current_caller()
    inherited = {name: value for name, value in os.environ.items() if name != "RINGWAY_TICKET"}
    return inherited | {"RINGWAY_CALLER": caller.id.hex(), "RINGWAY_CALLER_NAME": caller.name}


async def _feed(stdin: trio.abc.SendStream, data: bytes) -> None:
    with contextlib.suppress(trio.BrokenResourceError):  # it need not read it all
        await stdin.send_all(data)
    await stdin.aclose()


async def _collect(stdout: trio.abc.ReceiveStream, output: bytearray) -> None:
    async for chunk in stdout:
        output += chunk
        if len(output) > MAX_VALUE:
            raise TooLarge(f"a reply is at most {MAX_VALUE:,} bytes, and the command wrote more")


async def _pass_on(stderr: trio.abc.ReceiveStream, last: bytearray) -> None:
    async for chunk in stderr:
        last[:] = (last + chunk)[-_STDERR_TAIL_SIZE:]
        text = chunk.decode(errors="backslashreplace")
        # In a thread, so that a slow reader holds the command back instead of stalling the peer.
        await trio.to_thread.run_sync(terminal.say, text, "", abandon_on_cancel=True)


async def _end(process: trio.Process) -> None:
    if sys.platform == "win32":  # where Ctrl-Break reaches the group, and a kill only the command
        with contextlib.suppress(OSError), trio.move_on_after(_TERMINATE_TIMEOUT):
            process.send_signal(signal.CTRL_BREAK_EVENT)
            await process.wait()
        process.kill()
        await process.wait()
        return
    for ending in (signal.SIGTERM, signal.SIGKILL):
        with (
            contextlib.suppress(ProcessLookupError, PermissionError),
            trio.move_on_after(_TERMINATE_TIMEOUT),
        ):
            os.killpg(process.pid, ending)
            await process.wait()
            while ending == signal.SIGTERM:  # until its children have ended too
                os.killpg(process.pid, 0)
                await trio.sleep(_POLL_INTERVAL)
    await process.wait()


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
    check_program(command[0])
    handler = functools.partial(_handle_with, command)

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
