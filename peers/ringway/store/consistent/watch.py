"""A watch of a consistent bucket: every change, in order, read from the table's history."""

import functools
from collections import deque

import trio

from ringway.store.consistent.operations import ConsistentOperations
from ringway.table import HistoryGone, Table, TableRow
from ringway.table.protocol import ReadChanges
from ringway_overlay.errors import BadInput, Error, Unavailable, afresh
from ringway_overlay.tasks import EndpointClosed, Signal


class HistoryFollower:
    """It reads one page ahead, so a slow reader holds up nobody, and takes little memory."""

    def __init__(
        self, operations: ConsistentOperations, prefix: str, after: int | None, *, current: bool
    ) -> None:
        self._operations, self._prefix = operations, prefix
        self._after, self._current = after, current
        self._ready: deque[TableRow | Unavailable] = deque()
        self._end: Error | None = None  # that comes after them
        self._changed = Signal()

    async def start(self, scope: trio.CancelScope) -> None:
        """Return once no later change can be missed. Cancelling the scope stops the follower."""
        operations, prefix, after, revision = self._operations, self._prefix, self._after, 0
        operations.check(ReadChanges(prefix, after))
        if table := await operations.table():
            page = await (table.list(prefix) if self._current else table.changes(prefix, after))
            self._ready += page.rows
            revision = page.revision
        elif after:
            raise BadInput(f"there is no bucket named {operations.bucket}, and no revision {after}")
        operations.store.context.start(functools.partial(self._follow, scope, table, revision))

    def start_with_new_bucket(self, scope: trio.CancelScope) -> None:
        """For a watch that began before its bucket was created."""
        self._operations.store.context.start(functools.partial(self._follow, scope, None, 0))

    async def take(self) -> TableRow:
        await trio.lowlevel.checkpoint()
        while not self._ready:
            if self._end:
                raise afresh(self._end)
            await self._changed.wait()
        return self.take_nowait()

    def take_nowait(self) -> TableRow:
        if not self._ready:
            raise trio.WouldBlock
        if len(self._ready) == 1:
            self._changed.notify()
        if isinstance(item := self._ready.popleft(), Unavailable):
            raise item
        return item

    def end(self, error: Error) -> None:
        self._ready.clear()
        self._end = error
        self._changed.notify()

    async def _follow(self, scope: trio.CancelScope, table: Table | None, revision: int) -> None:
        try:
            with scope:
                while True:
                    while self._ready:
                        await self._changed.wait()
                    try:
                        if table := table or await self._operations.table(wait=True):
                            page = await table.changes(self._prefix, revision, wait=True)
                            self._ready += page.rows
                            revision = page.revision
                    except (HistoryGone, EndpointClosed):
                        raise
                    except Unavailable as error:
                        self._ready.append(error)
                    self._changed.notify()
        except Error as error:
            self._end = error
        finally:
            self._end = self._end or EndpointClosed()
            self._changed.notify()
