"""A result that comes later, for code that is driven by callbacks and so needs no task."""

import functools
from collections.abc import Callable
from typing import Generic, TypeVar

import trio

from ringway_overlay.errors import Error, afresh

T = TypeVar("T")


class Future(Generic[T]):
    """The first result or error that it is given stands. Any later one is ignored."""

    __slots__ = ("_callbacks", "_value", "error", "is_done")

    _value: T

    def __init__(self) -> None:
        self.is_done = False
        self.error: Exception | None = None
        self._callbacks: list[Callable[[], object]] = []

    def set_result(self, value: T) -> None:
        if not self.is_done:
            self._value = value
            self._finish()

    def set_error(self, error: Exception) -> None:
        if not self.is_done:
            self.error = error
            self._finish()

    def result(self) -> T:
        """Return the result or raise the error, once it is done."""
        if self.error:
            raise afresh(self.error) if isinstance(self.error, Error) else self.error
        return self._value

    def when_done(self, callback: Callable[[], object]) -> None:
        """Call back as it is completed, or now if it is done. The callback must not raise."""
        if self.is_done:
            callback()
        else:
            self._callbacks.append(callback)

    @trio.lowlevel.enable_ki_protection
    async def wait(self) -> T:
        """As `result`, but it waits. This need not be a checkpoint."""

        def abort(raise_cancel: object) -> trio.lowlevel.Abort:
            self._callbacks.remove(wake)
            return trio.lowlevel.Abort.SUCCEEDED

        if not self.is_done:
            wake = functools.partial(trio.lowlevel.reschedule, trio.lowlevel.current_task())
            self._callbacks.append(wake)
            await trio.lowlevel.wait_task_rescheduled(abort)
        return self.result()

    @trio.lowlevel.enable_ki_protection
    def _finish(self) -> None:
        self.is_done = True
        while self._callbacks:  # one at a time, since a callback may cancel a waiting task
            self._callbacks.pop(0)()
