"""Queues from the program's threads to the peer's thread, which take no lock."""

import socket
from collections.abc import Callable, Sequence
from itertools import dropwhile, takewhile
from typing import Generic, TypeVar, cast

import trio

T = TypeVar("T")

_WAKEUPS_PER_READ = 4096


class LockFreeQueue(Generic[T]):
    """Any thread puts, and one thread takes and closes. Each item is either taken or refused.

    Closing appends None. The order of the list then decides a race between `put` and `close`, and
    both sides read the same verdict from it: the items that follow the None are refused.
    """

    def __init__(self) -> None:
        self.waiting: list[T | None] = []
        self._is_closed = False

    def put(self, items: Sequence[T]) -> bool:
        """Return whether they will be taken. No item may be put twice."""
        if self._is_closed:
            return False
        self.waiting += items
        return not (self._is_closed and self._has_refused(items[0]))

    def take(self) -> list[T]:
        if self._is_closed:
            return []
        items = self.waiting[:]
        del self.waiting[: len(items)]
        return cast(list[T], items)

    def close(self) -> list[T]:
        """Take for the last time."""
        self._is_closed = True
        self.waiting.append(None)
        items = list(takewhile(_is_item, self.waiting))
        del self.waiting[: len(items)]
        return cast(list[T], items)

    def _has_refused(self, item: T) -> bool:
        return any(each is item for each in dropwhile(_is_item, self.waiting[:]))


def _is_item(item: object) -> bool:
    return item is not None


class CallbackQueue:
    """Replaces Trio's `run_sync_soon`, which takes a lock that Ctrl-C can leave held.

    Callbacks that are posted before the thread has woken share one wake-up.
    """

    def __init__(self) -> None:
        self._queue = LockFreeQueue[tuple[Callable[[], object]]]()  # wrapped, to tell repeats apart
        self._wakeup: _WakeupSockets | None = _WakeupSockets()
        self._round, self._woken_for = 1, 0  # as in `CoalescedWakeup`, each side writes one count

    def post(self, callback: Callable[[], object]) -> bool:
        """Return whether it will be called."""
        if not (wakeup := self._wakeup):
            return False
        try:
            return self._queue.put([(callback,)])
        finally:
            try:  # Ctrl-C could come in `suppress`, and leave the thread asleep
                if (present := self._round) != self._woken_for:
                    wakeup.sender.send(b"\0")
                    self._woken_for = present
            except BlockingIOError:  # the thread has wake-ups enough
                pass

    async def run(self) -> None:
        """Call them in order. Once cancelled, call those that are left, and accept no more."""
        assert self._wakeup, "it runs once"
        receiver = self._wakeup.receiver
        try:
            while True:
                await trio.lowlevel.wait_readable(receiver)
                try:  # noqa: SIM105 - `suppress` is slow
                    receiver.recv(_WAKEUPS_PER_READ)
                except BlockingIOError:
                    pass
                self._round += 1
                for (callback,) in self._queue.take():
                    callback()
        finally:
            self._wakeup = None
            for (callback,) in self._queue.close():
                callback()


class _WakeupSockets:
    """The sockets close with the last reference, so never under a thread that is sending."""

    def __init__(self) -> None:
        self._pair: tuple[socket.socket, ...] = ()
        self._pair = self.receiver, self.sender = socket.socketpair()
        for end in self._pair:
            end.setblocking(False)
        if self.sender.family != getattr(socket, "AF_UNIX", None):  # on Windows, the pair is TCP
            self.sender.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def __del__(self) -> None:
        for end in self._pair:
            end.close()
