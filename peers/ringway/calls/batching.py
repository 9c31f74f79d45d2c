"""Writing many small items to a session, so that those that are ready together share a message.

No item waits for a timer. It waits at most for the tasks that are ready to run, and for room.

Many calls that travel as one batch leave each peer idle while the other works. So a caller sends at
most half of its calls in a batch, and the server answers in batches of the size that it gets. Two
batches then go round, and both peers work at once.
"""

from collections import deque
from collections.abc import Callable
from typing import Generic, NoReturn, TypeVar

from ringway_overlay.packing import pack
from ringway_overlay.rpc.stream import STARVED_POLL_INTERVAL, Stream
from ringway_overlay.tasks import Signal

T = TypeVar("T")

MAX_BATCH_ITEMS = 1024

_BATCH_BYTES = 32 << 10  # at which a batch is sealed: half of a message that needs no reservation
_ITEM_BYTES = _BATCH_BYTES // MAX_BATCH_ITEMS  # that each item counts, besides its own size
_MIN_ITEMS_TO_SPLIT = 8  # a smaller batch is not worth a datagram and a wake-up of its own


class BatchWriter(Generic[T]):
    """Items may be added at any time, and go out in order while `run` runs."""

    def __init__(self, wrap: Callable[[list[T]], object]) -> None:
        """`wrap` makes the message for a batch, which is sent as MessagePack."""
        self.backlog: deque[bytes] = deque()  # messages for which the stream had no room
        self.on_backlog_sent: Callable[[], None] = lambda: None
        self.target_size = 0  # items, at which a batch is sealed
        self._wrap = wrap
        self._stream: Stream | None = None
        self._items: list[T] = []
        self._bytes = 0
        self._has_work = Signal()

    def add(self, item: T, size: int = 0, *, at_once: bool = False) -> None:
        """An item that no other is likely to join goes `at_once`, which spares a task's turn."""
        self._items.append(item)
        self._bytes += size + _ITEM_BYTES
        count = len(self._items)
        is_enough = count >= self.target_size >= _MIN_ITEMS_TO_SPLIT
        if at_once or is_enough or self._bytes >= _BATCH_BYTES:
            self.flush()
        elif count == 1:
            self._has_work.notify()

    def flush(self) -> None:
        """Seal a batch now, even an empty one."""
        message = pack(self._wrap(self._items))
        self._items, self._bytes = [], 0
        if self.backlog or not self._send(message):
            self.backlog.append(message)
            self._has_work.notify()

    async def run(self, stream: Stream) -> NoReturn:
        self._stream = stream
        while True:
            if self.backlog:
                await self._send_backlog(stream)
            elif self._items:
                self.flush()
            else:
                await self._has_work.wait()

    async def _send_backlog(self, stream: Stream) -> None:
        while self.backlog:
            await stream.wait_for_room()
            if self._send(self.backlog[0]):
                self.backlog.popleft()
            else:
                await self._has_work.wait_at_most(STARVED_POLL_INTERVAL)
        self.on_backlog_sent()

    def _send(self, message: bytes) -> bool:
        stream = self._stream
        if not (stream and stream.has_room and stream.may_send(len(message))):
            return False
        stream.send_nowait(message)
        return True
