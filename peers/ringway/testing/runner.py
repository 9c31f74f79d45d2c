"""A peer in a task of its own, which can be paused, crashed or asked to leave."""

import contextlib
from collections.abc import Awaitable, Callable

import trio

from ringway.inspection import Internals
from ringway.peer import Peer
from ringway_overlay.errors import Error
from ringway_overlay.tasks import open_background
from ringway_overlay.world import World
from ringway_overlay.world.replay import ProcessPause

OpenWorld = contextlib.AbstractAsyncContextManager[World]
OpenPeer = Callable[[World], contextlib.AbstractAsyncContextManager[Peer]]


class PeerRunner:
    """Owns one peer's tasks and world, as a process would, so that they stop or pause as one."""

    peer: Peer
    _task: trio.lowlevel.Task
    _programs: trio.Nursery

    def __init__(self) -> None:
        self._world: World | None = None
        self._scope = trio.CancelScope()
        self._leave = trio.Event()
        self._ended = trio.Event()
        self._error: Error | None = None
        self._pause: ProcessPause | None = None

    @classmethod
    async def start(cls, nursery: trio.Nursery, world: OpenWorld, peer: OpenPeer) -> "PeerRunner":
        """Return once the peer is in the network, or raise what kept it out."""
        runner = cls()
        await nursery.start(runner._run, world, peer)
        return runner

    async def run(self, program: Callable[[], Awaitable[object]]) -> None:
        """Run a program as if in the peer's process: it pauses and ends with the peer."""
        scope, ended, errors = trio.CancelScope(), trio.Event(), list[Exception]()

        async def beside_peer() -> None:
            try:
                with scope:
                    await program()
            except Exception as error:  # noqa: BLE001 - it is raised to the caller
                errors.append(error)
            finally:
                ended.set()

        self._programs.start_soon(beside_peer)
        try:
            await ended.wait()
        finally:
            scope.cancel()
        if errors:
            raise errors[0]

    def pause(self) -> None:
        self._pause = self._pause or ProcessPause(self._task)

    def resume(self) -> None:
        if self._pause:
            self._pause.end()
            self._pause = None

    def cut(self) -> None:
        """Crash now. The network and the disk go first, so that no goodbye escapes."""
        if self._world:
            self._world.crash()
        Internals(self.peer).pubsub.publisher.discards.is_silent = True
        self._scope.cancel()
        self.resume()

    async def crash(self) -> None:
        self.cut()
        await self._ended.wait()

    async def leave(self) -> None:
        self._leave.set()
        await self._ended.wait()
        if self._error:
            raise self._error

    async def _run(
        self, world: OpenWorld, peer: OpenPeer, task_status: trio.TaskStatus[None]
    ) -> None:
        self._task = trio.lowlevel.current_task()
        try:
            with self._scope:
                async with (
                    world as self._world,
                    peer(self._world) as self.peer,
                    open_background() as self._programs,
                ):
                    task_status.started()
                    await self._leave.wait()
        except Error as error:
            if not self._leave.is_set():
                raise
            self._error = error
        finally:
            self._ended.set()
