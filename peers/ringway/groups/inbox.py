"""What a member has delivered, and its program has yet to receive.

The program's state is wanted at exact places among the messages: by a newcomer where its first view
begins, and by a snapshot at its first marker. A `StateCall` stands in the inbox at each such place.
A program that comes to receive again has applied all that it had before, so `receive` answers the
calls that it meets.

A program that is not receiving would never meet them. So while it is **at rest**, with no message
in hand, the calls that need not wait are brought forward. A snapshot's never need to, since the
messages that they pass count as in flight.
"""

import contextlib
import functools
import itertools
import operator
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec
import trio

from ringway.groups.core.messages import VALUE_OVERHEAD, Order, Roster
from ringway.groups.core.snapshots import Recording
from ringway.groups.protocol import decode_value
from ringway_overlay.errors import Error
from ringway_overlay.identity import Id
from ringway_overlay.tasks import Signal

INBOX_LIMIT = 16 << 20  # bytes, from which the member holds the other members' sending up

_CALL_WEIGHT = 1 << 10
_BATCH_ITEMS, _BATCH_WEIGHT = 1024, 256 << 10  # at which `take_many` stops


@dataclass(frozen=True, slots=True)
class View:
    """Who is in a group for a time. Every member sees the same views, in the same order."""

    id: int
    members: tuple[Id, ...]  # oldest first


def view_of(roster: Roster) -> View:
    return View(roster.view, tuple(seat.contact.id for seat in roster.members))


class Message(msgspec.Struct, frozen=True):
    """A value that a member has sent. Every member that gets it does so in the same view."""

    sender: Id
    value: Any
    view: View
    order: Order


class Delivery(msgspec.Struct, frozen=True, eq=False, gc=False):
    """A message whose value is still encoded, so that the inbox knows how much memory it takes."""

    sender: Id
    data: bytes
    view: View
    order: Order

    def decode(self) -> Message:
        return Message(self.sender, decode_value(self.data), self.view, self.order)


@dataclass(eq=False)
class StateCall:
    on_answer: Callable[[], None]
    recording: Recording[Delivery] | None = None  # or else it is for newcomers
    state: bytes | Error | None = None
    is_claimed: bool = False  # a program on another thread has its answer on the way

    def answer(self, state: bytes | Error) -> None:
        """Only the first answer counts."""
        if self.state is None:
            self.state = state
            self.on_answer()


Item = Delivery | View | StateCall


def _weight_of(item: Item) -> int:
    if isinstance(item, Delivery):
        return len(item.data) + VALUE_OVERHEAD
    return VALUE_OVERHEAD * len(item.members) if isinstance(item, View) else _CALL_WEIGHT


class Inbox:
    def __init__(self) -> None:
        self.weight = 0
        self.taken = 0  # items, ever
        self.is_open = False  # its program has entered the group
        self.on_room: Callable[[], None] = lambda: None
        self._on_call: Callable[[StateCall], None]
        self._is_founder = False
        self._changed = Signal()
        self._items: deque[Item] = deque()
        self._calls: list[StateCall] = []  # among the items, and not brought forward
        self._is_fresh = True  # the program has never had a message
        self._is_at_rest = False
        self._is_closed = False

    @property
    def has_room(self) -> bool:
        return self.weight < INBOX_LIMIT

    def open(self, on_call: Callable[[StateCall], None], *, is_founder: bool) -> None:
        """`on_call` gets each call that is brought forward.

        A founder has no state to take over, so it can give its own before it has seen any view.
        """
        self._on_call, self._is_founder = on_call, is_founder
        self.is_open = self._is_at_rest = True

    @contextlib.contextmanager
    def resting(self) -> Iterator[None]:
        """The task that receives is waiting for something else, with its state in order."""
        was_at_rest, self._is_at_rest, taken = self._is_at_rest, True, self.taken
        try:
            self.announce()
            yield
        finally:
            if self.taken == taken:
                self._is_at_rest = was_at_rest

    def add_messages(self, messages: Sequence[Delivery], weight: int) -> None:
        if not self._is_closed:
            self._items += messages
            self.weight += weight

    def add(self, item: View | StateCall) -> None:
        if not self._is_closed:
            self._items.append(item)
            self.weight += _weight_of(item)
            if isinstance(item, StateCall):
                self._calls.append(item)

    def announce(self) -> None:
        """Call this after adding."""
        self._changed.notify()
        if self._calls and self._is_at_rest:
            self._bring_calls_forward()

    def take(self) -> Item | None:
        """The program has applied every item that it took before."""
        if not self._items:
            return None
        item = self._items.popleft()
        self.taken += 1
        if isinstance(item, Delivery):
            self._is_fresh = False
        elif item in self._calls:
            self._calls.remove(item)
        before, self.weight = self.weight, self.weight - _weight_of(item)
        if self.weight < INBOX_LIMIT <= before:
            self.on_room()
        self._is_at_rest = self._is_fresh
        return item

    async def wait(self) -> None:
        """For an item. A program that gives the wait up is at rest until it receives again."""
        self._is_at_rest = False
        try:
            await self._changed.wait()
        except trio.Cancelled:
            self._is_at_rest = True
            raise

    def take_many(self) -> list[Item]:
        """For a program on another thread, which is to answer the calls as it meets them."""
        items, least_weight = list[Item](), self.weight - _BATCH_WEIGHT
        while (item := self.take()) is not None:
            items.append(item)
            if not self._items or len(items) == _BATCH_ITEMS or self.weight < least_weight:
                break
        return items

    def put_back(self, items: list[Item]) -> None:
        self._items.extendleft(reversed(items))
        self._calls[:0] = (item for item in items if isinstance(item, StateCall))
        self.weight += sum(map(_weight_of, items))

    def _bring_calls_forward(self) -> None:
        obstacles = Delivery if self._is_fresh and self._is_founder else (Delivery, View)
        for call in self._calls.copy():
            ahead = itertools.takewhile(functools.partial(operator.is_not, call), self._items)
            if call.recording:
                call.recording.in_flight[:0] = (
                    each for each in ahead if isinstance(each, Delivery)
                )
            elif any(isinstance(each, obstacles) for each in ahead):
                continue
            self._calls.remove(call)
            self._items.remove(call)
            self._items.appendleft(call)
            self._on_call(call)

    def close(self) -> None:
        self._is_closed, self.weight = True, 0
        self._items.clear()
        self._calls.clear()
        self._changed.notify()
