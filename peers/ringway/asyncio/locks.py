"""Locks, barriers and elections."""

import asyncio
from types import TracebackType
from typing import Self

import ringway
from ringway.asyncio.base import Block, Receiving
from ringway.bridge.asyncio_loop import TaskCanceller, wait_on
from ringway.bridge.handles import BaseLeaderWatch
from ringway.bridge.locks import BaseBarrier, BaseLock
from ringway.bridge.mirror import described_by


class Lock(BaseLock):
    __doc__ = ringway.Lock.__doc__

    _canceller: TaskCanceller | None = None  # of the task that is inside its `async with`

    async def open(self) -> Self:
        """Acquire it without `async with`, as in a notebook. Any task can use it, and close it.

        If it is lost, nothing is cancelled: `held` turns false, and `close` raises `LockLost`.
        """
        await wait_on(self._open())
        return self

    async def close(self) -> None:
        """As leaving its `async with` normally does."""
        if self._canceller:
            raise ringway.BadInput(f"the lock {self.name} is released by leaving its `async with`")
        await wait_on(self._close(None))

    async def __aenter__(self) -> Self:
        job = await wait_on(self._open())
        self._canceller = TaskCanceller(job.done)
        return self

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        canceller, self._canceller = self._canceller, None
        if canceller and canceller.finish() and isinstance(error, asyncio.CancelledError):
            error = None  # so that `LockLost` takes the place of the cancellation
        await wait_on(self._close(error))


class Barrier(BaseBarrier):
    __doc__ = ringway.Barrier.__doc__

    @described_by(ringway.Barrier.wait)
    async def wait(self) -> int:
        return await wait_on(self._wait())


class LeaderWatch(Block[ringway.LeaderWatch], BaseLeaderWatch, Receiving[ringway.Leader | None]):
    __doc__ = ringway.LeaderWatch.__doc__

    @described_by(ringway.LeaderWatch.receive)
    async def receive(self) -> ringway.Leader | None:
        return await self._receive()
