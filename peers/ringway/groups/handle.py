"""A process group, as a program holds it."""

import contextlib
import itertools
import logging
import math
from collections.abc import Callable
from dataclasses import dataclass
from types import TracebackType
from typing import Any, Self

import trio

from ringway.groups.core.messages import Marker, Order, Roster, Seat, Terms
from ringway.groups.inbox import Delivery, Message, StateCall, View, view_of
from ringway.groups.membership import Excluded, Membership
from ringway.groups.protocol import (
    GROUP,
    MAX_STATE,
    MAX_VALUE,
    ORDERS,
    GroupKey,
    ReadRoster,
    RecordedState,
    decode_value,
    encode_value,
)
from ringway.groups.service import BRIEF_TIMEOUT, STATE_TIMEOUT, Groups
from ringway.permissions import Permission
from ringway.service import is_ordinary
from ringway_overlay.access import INSPECT
from ringway_overlay.errors import BadInput, Error, Unavailable
from ringway_overlay.identity import Id
from ringway_overlay.tasks import YieldBudget, for_each, open_background

_TURN = 0.002  # seconds for which a loop of sends or receives may keep the processor

_log = logging.getLogger("ringway")


class HasLeft(BadInput):
    """The program has left the group, which ends its `async for`."""


@dataclass(frozen=True)
class GroupSnapshot:
    """A consistent cut: no state shows a message that its sender's state has yet to send."""

    view: View
    states: dict[Id, Any]
    in_flight: dict[Id, list[Message]]  # by receiver: sent before the cut, and received after it


@dataclass(frozen=True)
class GroupMember:
    id: Id
    name: str  # that its ticket gives it
    since: int  # the id of its first view


def encode_message(value: object, order: Order) -> bytes:
    if order not in ORDERS:
        raise BadInput(f"an order is 'total', 'causal' or 'fifo', not {order!r}")
    return encode_value(value, "the message", MAX_VALUE)


class Group:
    """A member of a process group, inside its `async with` block.

    `receive` gives the views, and every member's messages, this one's own too. Members that pass
    from one view to the next have received the same messages in it. A member that is put out of the
    group gets `Excluded`, and may enter the block again.

    With `state`, one task receives, and has applied each item by the time that it receives again.
    """

    def __init__(
        self,
        groups: Groups,
        key: GroupKey,
        state: Callable[[], object] | None,
        *,
        safe: bool = False,
        tag: str = "",
    ) -> None:
        """All members must have the same `safe` and `tag`. A peer with others is refused."""
        if state is not None and not callable(state):
            raise BadInput("state is a function with no arguments, which returns the state")
        self.name = key.name
        self._groups, self._key, self._get_state = groups, key, state
        self._terms = Terms(tag, bool(safe))
        self._membership: Membership | None = None
        self._view: View
        self._state: Any = None
        self._is_entered = False
        self._knows_of_error = False  # the program has been told why the membership ended
        self._on_call: Callable[[StateCall], None] = self._answer
        self._receiver: trio.lowlevel.Task | None = None  # that took the last item
        self._steps, self._budget = itertools.count(1), YieldBudget(_TURN)
        self._snapshot_numbers, self._snapshot_turn = itertools.count(1), trio.StrictFIFOLock()

    @property
    def view(self) -> View:
        """The last view that `receive` has given, or before that the one in which it joined."""
        self._joined()
        return self._view

    @property
    def state(self) -> Any:
        """A member's state as of the view in which this one joined, or None if none had any."""
        self._joined()
        return self._state

    async def __aenter__(self) -> Self:
        if self._is_entered:
            raise BadInput(f"this handle of {self._key} is in use")
        self._is_entered, has_state = True, self._get_state is not None
        try:
            membership, state = await self._groups.join(self._key, self._terms, has_state=has_state)
        except BaseException:
            self._is_entered = False
            raise
        self._membership, self._receiver, self._knows_of_error = membership, None, False
        try:
            self._state = None if state is None else decode_value(state)
        except BadInput:
            self._end()
            raise
        self._view = view_of(membership.first_roster)
        membership.inbox.open(self._on_call, is_founder=state is None)
        return self

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        membership = self._joined()
        if error and not is_ordinary(error):
            self._end()
            return
        try:
            with trio.move_on_after(BRIEF_TIMEOUT if error else math.inf):
                await membership.drain()
        except Error:
            if not (error or self._knows_of_error):
                raise
        finally:
            self._end()
        with trio.move_on_after(BRIEF_TIMEOUT):
            await membership.departed.wait()

    async def send(self, value: object, *, order: Order = "total") -> None:
        """Send a value to every member, in "total", "causal" or "fifo" order.

        It is queued before any other task runs. The call then waits while the group is far behind,
        and cancelling that wait does not take the message back.
        """
        data, membership = encode_message(value, order), self._member()
        membership.require_backlog_bounded()
        membership.send(order, data)
        if membership.has_room():
            await self._checkpoint()
        else:
            await self._wait_for_room()

    async def receive(self) -> Message | View:
        """The next message or view, from the view in which it joined. Cancelling loses nothing."""
        await self._checkpoint()
        while True:
            inbox = self._member().inbox
            item, self._receiver = inbox.take(), trio.lowlevel.current_task()
            if isinstance(item, Delivery):
                return item.decode()
            if isinstance(item, View):
                self._view = item
                return item
            if item:
                self._answer(item)
            else:
                await inbox.wait()

    async def snapshot(self) -> GroupSnapshot:
        """Every member's state, and the messages in flight, as of a consistent cut.

        Nobody stops for it. If the view changes meanwhile, it is taken again in the next.
        """
        return await self._snapshot(is_receiver=self._receiver is trio.lowlevel.current_task())

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Message | View:
        try:
            return await self.receive()
        except HasLeft:
            raise StopAsyncIteration from None

    def __repr__(self) -> str:
        is_member = self._membership and not self._membership.error
        return f"<Group {self.name}, {f'in view {self._view.id}' if is_member else 'not joined'}>"

    def _joined(self) -> Membership:
        if not self._membership:
            raise BadInput(f"{self._key} can be used only inside its `async with` block")
        return self._membership

    def _member(self) -> Membership:
        membership = self._joined()
        if membership.error:
            self._knows_of_error = True
            membership.require_member()
        return membership

    def _end(self) -> None:
        self._is_entered = False
        self._joined().end(HasLeft(f"{self._key} can be used only inside its `async with` block"))

    async def _checkpoint(self) -> None:
        if next(self._steps) % YieldBudget.LAP:
            await trio.lowlevel.checkpoint_if_cancelled()
        else:
            await self._budget.checkpoint()

    async def _wait_for_room(self) -> None:
        while not (membership := self._member()).has_room():
            await membership.changed.wait()

    # States.

    def _encoded_state(self) -> bytes | Error:
        """A state that cannot be had is the asker's error, and does not disturb this member."""
        try:
            return encode_value(self._get_state and self._get_state(), "the state", MAX_STATE)
        except Exception as error:  # noqa: BLE001 - the asker is told
            _log.exception("this member of %s could not give its state", self._key)
            if isinstance(error, BadInput):
                return error
            return BadInput(f"a member's state function raised {error!r}")

    def _answer(self, call: StateCall) -> None:
        if call.state is None:
            call.answer(self._encoded_state())

    async def _snapshot(self, *, is_receiver: bool) -> GroupSnapshot:
        """A task that receives is at rest for as long as it waits here."""
        await trio.lowlevel.checkpoint_if_cancelled()
        backoff = self._groups.backoff()
        resting = self._member().inbox.resting() if is_receiver else contextlib.nullcontext()
        with resting, trio.move_on_after(STATE_TIMEOUT):
            async with self._snapshot_turn:
                while not (snapshot := await self._try_snapshot()):
                    await backoff.wait()
                return snapshot
        raise Unavailable(
            f"no snapshot of {self._key} was complete within {STATE_TIMEOUT:g} s: its view keeps "
            "changing, or a member's program is not receiving"
        )

    async def _try_snapshot(self) -> GroupSnapshot | None:
        membership = self._member()
        view, seats = membership.view, membership.member.roster.members
        marker = Marker(view.id, membership.member.multicast.me, next(self._snapshot_numbers))
        recorded = dict[Id, RecordedState]()

        async def fetch(seat: Seat) -> None:
            recorded[seat.contact.id] = await membership.fetch_state(seat, view.id, marker.number)

        async def end_with_view() -> None:
            await membership.wait_until(lambda: membership.view is not view)
            nursery.cancel_scope.cancel()

        membership.recorder.begin_snapshot(marker)
        membership.inbox.announce()
        with contextlib.suppress(Unavailable, Excluded):  # which the next try raises, if they last
            async with open_background() as nursery:
                nursery.start_soon(end_with_view)
                await for_each(seats, fetch)
        if len(recorded) < len(seats):
            return None
        states = {member: decode_value(recorded[member].state) for member in view.members}
        return GroupSnapshot(view, states, {m: _in_flight(recorded[m]) for m in view.members})


def _in_flight(recorded: RecordedState) -> list[Message]:
    views = {number: View(number, members) for number, members in recorded.views}
    return [
        Message(each.sender, decode_value(each.value), views[each.view], each.order)
        for each in recorded.in_flight
    ]


async def list_members(groups: Groups, key: GroupKey) -> list[GroupMember]:
    chain = groups.context.trust.require()
    if not chain.allows(INSPECT):
        Permission.of(chain, GROUP).require_name(key.name)
    hosts = await groups.hosts(create=False)
    roster = await hosts.ask(ReadRoster(key), Roster) if hosts else Roster()
    return [GroupMember(seat.contact.id, seat.name, seat.since) for seat in roster.survivors]
