"""The way back to a running call's caller, which outlasts a link.

A renewed capability replaces the link between two peers that both live. The handler then runs on
for a while, and its caller comes back for the outcome on a new stream.
"""

import contextlib
from collections.abc import Iterator

import trio

from ringway_overlay.errors import afresh
from ringway_overlay.identity import Id
from ringway_overlay.link import Remote, Stream
from ringway_overlay.link.failures import Reset
from ringway_overlay.world import Signal

_GRACE = 10.0


class Line:
    def __init__(self, stream: Stream, visit: trio.CancelScope) -> None:
        """Any failure but a reset cancels the `visit`."""
        self._visit = visit
        self._changed = Signal()
        self._is_over = False
        self._use(stream)

    async def stream(self) -> Stream:
        """The present one. After a reset it waits for the next, and raises if none comes."""
        with trio.move_on_after(_GRACE):
            while self._stream.error:
                await self._changed.wait()
        if self._stream.error:
            raise afresh(self._stream.error)
        return self._stream

    async def resume(self, stream: Stream) -> None:
        """Lend it a stream, for as long as it has a use for that."""
        self._use(stream)
        while self._stream is stream and not self._is_over:
            await self._changed.wait()

    def close(self) -> None:
        self._is_over = True
        self._changed.notify()

    def _use(self, stream: Stream) -> None:
        def on_failure() -> None:
            if self._stream is stream and not isinstance(stream.error, Reset):
                self._visit.cancel()

        self._stream = stream
        stream.when_failed(on_failure)
        self._changed.notify()


class Lines:
    """Those of the calls whose outcome has yet to be sent."""

    def __init__(self) -> None:
        self._lines: dict[tuple[Id, bytes, str, int], Line] = {}

    @contextlib.contextmanager
    def listing(self, caller: Remote, name: str, number: int, line: Line) -> Iterator[None]:
        self._lines[key := (caller.id, caller.incarnation, name, number)] = line
        try:
            yield
        finally:
            self._lines.pop(key, None)

    def find(self, caller: Remote, name: str, number: int) -> Line | None:
        return self._lines.get((caller.id, caller.incarnation, name, number))
