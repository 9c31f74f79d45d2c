"""Hosts that run as `ringway peer` does, and so can be killed and restarted as real ones are."""

import contextlib
import subprocess
from collections.abc import AsyncIterator, Sequence
from pathlib import Path

import trio

from ringway import Id, Unavailable
from ringway_overlay.routing import DEFAULT_OVERLAY
from ringway_overlay.tasks import open_background
from ringway_tools.bench.scratch_swarm import scratch_home
from ringway_tools.gauges import size_of
from ringway_tools.system import RUN_MODULE

NETWORK = "bench"
RINGWAY = (*RUN_MODULE, "ringway", "--network", NETWORK)  # the command, on that network


async def keep_running(
    arguments: Sequence[str], ready: bytes, task_status: trio.TaskStatus[tuple[trio.Process, str]]
) -> None:
    """Run the command until it ends, or until this task does.

    It has started once it says `ready` on stderr. The task's status then has the rest of that line.
    """
    process = await trio.lowlevel.open_process(
        (*RINGWAY, *arguments),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        start_new_session=True,  # Ctrl-C is for us alone
    )
    assert process.stdout, "it is a pipe"
    assert process.stderr, "it is a pipe"
    try:
        async with process.stdout, process.stderr as said:
            news = b""
            while b"\n" not in (rest := news.partition(ready)[2]):
                if not (more := await said.receive_some()):
                    last_words = news.decode(errors="replace").strip()
                    raise Unavailable(f"`ringway {arguments[0]}` did not start: {last_words}")
                news += more
            task_status.started((process, rest.partition(b"\n")[0].decode()))
            async for _ in said:  # or it would block once the pipe was full
                pass
    finally:
        with trio.CancelScope(shield=True):
            process.kill()
            await process.wait()


class HostProcess:
    id: Id
    _process: trio.Process

    def __init__(self, state: Path, nursery: trio.Nursery) -> None:
        self._state, self._nursery = state, nursery

    @property
    def pid(self) -> int:
        return self._process.pid

    @property
    def disk(self) -> float:
        """The size of its state folder, in megabytes."""
        return size_of(self._state, "*")

    async def start(self) -> None:
        """The first time, it takes a free port, which its state folder then keeps."""
        listen = () if self._state.exists() else ("--listen", "127.0.0.1:0")
        arguments = "peer", "--state", str(self._state), *listen
        self._process, news = await self._nursery.start(keep_running, arguments, b"ready: host ")
        self.id = Id(news.split()[0], 16)

    async def kill(self) -> None:
        self._process.kill()
        await self._process.wait()

    async def stop(self) -> None:
        self._process.terminate()
        await self._process.wait()


class HostProcesses(list[HostProcess]):
    def __init__(self, folder: Path, nursery: trio.Nursery) -> None:
        self._folder, self._nursery = folder, nursery

    async def add(self) -> HostProcess:
        host = HostProcess(self._folder / f"host-{len(self)}", self._nursery)
        await host.start()
        self.append(host)
        return host

    def with_id(self, id: Id | None) -> HostProcess:
        return next(host for host in self if host.id == id)


@contextlib.asynccontextmanager
async def open_host_processes(size: int) -> AsyncIterator[HostProcesses]:
    """In a network of their own, named `NETWORK`, of which nothing is left afterwards."""
    with scratch_home() as home:
        home.create(NETWORK, DEFAULT_OVERLAY, {})
        async with open_background() as nursery:
            hosts = HostProcesses(home.folder, nursery)
            for _ in range(size):
                await hosts.add()
            yield hosts
