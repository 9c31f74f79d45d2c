"""A benchmark's other processes, and how they are spoken to."""

import contextlib
import functools
import os
import subprocess
import sys
from collections.abc import AsyncIterator, Awaitable, Callable

import trio

from ringway import Error
from ringway_overlay.tasks import open_background
from ringway_tools.bench.protocol import Pipe
from ringway_tools.system import RUN_MODULE


@contextlib.asynccontextmanager
async def open_side(module: str, job: object) -> AsyncIterator[Pipe]:
    """A process that is ready for its cue, and that ends with the block."""
    run = functools.partial(
        trio.run_process,
        (*RUN_MODULE, module),
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        check=False,
        start_new_session=True,  # Ctrl-C is for us alone
    )
    async with open_background() as nursery:
        process = await nursery.start(run)
        async with process.stdio:
            pipe = Pipe(process.stdout, process.stdin)
            await pipe.send(job)
            await pipe.wait()
            yield pipe


def run_side(work: Callable[[Pipe], Awaitable[object]]) -> None:
    """Be such a process. What the work returns is its report."""

    async def main() -> None:
        pipe = Pipe(trio.lowlevel.FdStream(os.dup(0)), trio.lowlevel.FdStream(os.dup(1)))
        with contextlib.suppress(trio.BrokenResourceError):  # the benchmark was killed
            await pipe.send(await work(pipe))

    try:
        trio.run(main)
    except Error as error:
        sys.exit(f"ringway: {error}")
