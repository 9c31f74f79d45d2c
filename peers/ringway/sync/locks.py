"""Locks, barriers and elections."""

from types import TracebackType
from typing import Self

import ringway
from ringway.bridge.handles import BaseLeaderWatch
from ringway.bridge.locks import BaseBarrier, BaseLock
from ringway.bridge.mirror import described_by, without_async
from ringway.bridge.steps import block_on
from ringway.sync.base import Block, Receiving


class Lock(BaseLock):
    """Held inside its `with` block. A thread cannot be cancelled, so if the lock is lost, `held`
    turns false, and leaving the block raises `LockLost`.

    A holder that is paused cannot know that it has lost the lock. So pass it as `holding=` to a
    consistent bucket, or give its `fence` to whatever else it protects.
    """

    def open(self) -> Self:
        """Acquire it without `with`, as in a notebook. Any thread can use it, and close it."""
        block_on(self._open())
        return self

    def close(self) -> None:
        """As leaving its `with` normally does."""
        self.__exit__(None, None, None)

    def __enter__(self) -> Self:
        return self.open()

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        job = self._job
        try:
            block_on(self._close(error))
        except BaseException as interruption:
            if job and self._job is job:  # Ctrl-C came before the first step
                block_on(self._close(interruption))
            raise


class Barrier(BaseBarrier):
    __doc__ = ringway.Barrier.__doc__

    @described_by(ringway.Barrier.wait)
    def wait(self) -> int:
        return block_on(self._wait())


class LeaderWatch(Block[ringway.LeaderWatch], BaseLeaderWatch, Receiving[ringway.Leader | None]):
    __doc__ = without_async(ringway.LeaderWatch.__doc__)
