"""Hedged requests (Dean and Barroso, "The tail at scale").

A request that is overdue has most likely gone to a dead peer, but giving it up would be wrong if
the peer is only slow. So the request stays under way, and the caller asks another peer as well.

`FanOut` keeps the books. The caller's loop decides whom to ask next, and when it has enough:

    while not fan_out.answers:
        if not fan_out.prompt:
            fan_out.ask(next(peers))
        await fan_out.changed()
"""

from collections.abc import Awaitable, Callable, Hashable
from typing import Generic, TypeVar

import trio

from ringway_overlay.errors import Error
from ringway_overlay.tasks.signal import Signal

Target = TypeVar("Target", bound=Hashable)
T = TypeVar("T")

# Starts a task, as `Nursery.start_soon` does.
Spawn = Callable[[Callable[[], Awaitable[None]]], None]


class FanOut(Generic[Target, T]):
    """One request, put to several targets at a time, each in a task of its own.

    `request` is given a target, and a function to call once that target's answer is overdue.
    A target that fails with an error of the kind to `ignore` just has no answer.
    """

    def __init__(
        self,
        spawn: Spawn,
        request: Callable[[Target, Callable[[], None]], Awaitable[T]],
        *,
        ignore: type[Error],
    ) -> None:
        self.answers: dict[Target, T] = {}  # in the order of their arrival
        self.errors: list[Error] = []  # likewise
        self.pending: dict[Target, trio.CancelScope] = {}  # the requests under way
        self.prompt: set[Target] = set()  # the pending targets that are not overdue
        self._spawn, self._request, self._ignore = spawn, request, ignore
        self._changed = Signal()

    def ask(self, target: Target) -> None:
        """Start a request to a target that has none pending."""

        def on_overdue() -> None:
            self.prompt.discard(target)
            self._changed.notify()

        async def run() -> None:
            try:
                with self.pending[target]:
                    self.answers[target] = await self._request(target, on_overdue)
            except self._ignore:
                pass
            except Error as error:
                self.errors.append(error)
            finally:
                del self.pending[target]
                self.prompt.discard(target)
                self._changed.notify()

        self.pending[target] = trio.CancelScope()
        self.prompt.add(target)
        self._spawn(run)

    async def changed(self) -> None:
        """Wait until a request ends, or reports that it is overdue."""
        await self._changed.wait()

    def cancel_after(self, seconds: float) -> None:
        """Limit the pending requests, for a caller whose tasks outlive its need of them."""
        for scope in self.pending.values():
            scope.deadline = trio.current_time() + seconds
