"""Holding a lock for a program that is on another thread.

A Trio `Lock` has to be entered and left by one task, so a job stays inside its block on the
program's behalf. That job and the heartbeat need nothing from the program, which can therefore
block or compute for as long as it likes. The job ends when the program leaves, or the lock is lost.
"""

import contextlib

import trio

import ringway
from ringway.bridge import process_exit
from ringway.bridge.jobs import PortalJob
from ringway.bridge.mirror import Handle
from ringway.bridge.steps import Latch, Steps, wait_for_either
from ringway.locks import Fenced
from ringway.service import is_ordinary
from ringway_overlay.errors import BadInput
from ringway_overlay.tasks import EndpointClosed


class HoldingJob(PortalJob[None]):
    """Enters a lock's block, and stays until it is told to leave, is cancelled, or loses it."""

    def __init__(self, lock: ringway.Lock) -> None:
        super().__init__(self._hold)
        self.granted = Latch()
        self.leaving = trio.Event()
        self._lock = lock

    def raise_any_error(self) -> None:
        try:
            self.result()
        except EndpointClosed:
            if not self.granted.is_set:
                raise
            lost = f"the lock {self._lock.name} was lost: its peer has closed"
            raise ringway.LockLost(lost) from None

    async def _hold(self) -> None:
        async with self._lock:
            self.granted.set()
            await self.leaving.wait()


class BaseLock(Handle[ringway.Lock], Fenced):
    _job: HoldingJob | None = None  # while the program is inside the block

    @property
    def name(self) -> str:
        return self._inner.name

    @property
    def fence(self) -> int:
        """A number that is higher for each later grant."""
        return self._inner.fence

    @property
    def held(self) -> bool:
        """Judged by the clock now. Once false, it stays so until the lock is entered again."""
        return self._job is not None and not self._portal.is_forked and self._inner.held

    @property
    def valid_for(self) -> float:
        """Seconds for which it stays held even if no further heartbeat gets through, or 0."""
        return self._inner.valid_for if self.held else 0.0

    def _as_lock(self) -> ringway.Lock:
        if self._portal.is_forked:
            raise BadInput(f"the lock {self.name} was made before a fork, and is the parent's")
        return self._inner

    def _open(self) -> Steps[HoldingJob]:
        """An interruption gives up the claim, even if it has just been granted."""
        self._portal.require_usable()
        if self._job:
            raise BadInput(f"this handle of {self.name} is in use: make one for each task")
        process_exit.catch_sigterm()
        job = HoldingJob(self._inner)
        try:
            self._portal.submit(job)
            yield from wait_for_either(job.granted, job.done)
            if job.done.is_set or not self._inner.held:  # the program may have been slow to wake
                yield from self._leave(job)
        except BaseException as interruption:
            yield from self._portal.cancel(job, interruption)
            raise
        self._job = job
        return job

    def _close(self, error: BaseException | None) -> Steps[None]:
        """It raises `LockLost` if the lock was lost, unless an error is leaving the block."""
        if (job := self._job) is None or self._portal.is_forked:
            return
        self._portal.require_usable()
        try:
            self._job = None
            if error is None or is_ordinary(error):
                with contextlib.suppress(*[ringway.LockLost] if error else []):
                    yield from self._leave(job)
            else:
                yield from self._portal.cancel(job, error)
        except BaseException as interruption:
            yield from self._portal.cancel(job, interruption)
            raise

    def _leave(self, job: HoldingJob) -> Steps[None]:
        self._portal.post(job.leaving.set)
        yield job.done
        job.raise_any_error()


class BaseBarrier(Handle[ringway.Barrier]):
    @property
    def name(self) -> str:
        return self._inner.name

    def _wait(self) -> Steps[int]:
        process_exit.catch_sigterm()
        return self._portal.run(self._inner.wait)
