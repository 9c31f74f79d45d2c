"""Running a command's async part, so that Ctrl-C, SIGTERM and a hang-up end it cleanly."""

import signal
import sys
from collections.abc import Awaitable, Callable
from typing import ParamSpec, TypeVar

import trio

from ringway_overlay.tasks import open_background
from ringway_tools.cli.common import terminal
from ringway_tools.cli.common.exit_status import INTERRUPTED

P = ParamSpec("P")
T = TypeVar("T")


def _signals() -> list[signal.Signals]:
    """Under `nohup`, a hang-up stays ignored."""
    if sys.platform == "win32":
        return [signal.SIGINT, signal.SIGTERM, signal.SIGBREAK]
    hang_up = [] if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN else [signal.SIGHUP]
    return [signal.SIGINT, signal.SIGTERM, *hang_up]


def run(main: Callable[P, Awaitable[T]], *args: P.args, **kwargs: P.kwargs) -> T:
    """A signal cancels `main`, and the command exits as shells expect: with 128 + its number."""

    async def supervise() -> T:
        status = 0

        async def watch() -> None:
            nonlocal status
            status = 128 + await anext(signals)
            nursery.cancel_scope.cancel()

        with trio.open_signal_receiver(*_signals()) as signals:
            async with open_background() as nursery:
                nursery.start_soon(watch)
                return await main(*args, **kwargs)
        raise SystemExit(status)

    return trio.run(supervise)


async def next_signal(
    *news: str, task_status: trio.TaskStatus[None] = trio.TASK_STATUS_IGNORED
) -> int:
    """Take over the next signal, for a command that stops in good order, and return its number.

    The `news` that the command is ready comes only then, since a signal may answer it at once.
    """
    with trio.open_signal_receiver(*_signals()) as signals:
        for line in news:
            terminal.say(line)
        task_status.started()
        return await anext(signals)


async def wait_until_stopped(*news: str) -> int:
    """The same for a server, whose normal end is SIGTERM or a hang-up. Return its exit status."""
    return INTERRUPTED if await next_signal(*news) == signal.SIGINT else 0
