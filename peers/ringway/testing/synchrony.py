"""Checking the promises of process groups, from what their programs sent and received.

A **stay** is one time that a peer is in a group. A stay **survives** a view if it gets the next.

view       members disagree about a view, skip one, or get a message outside its sender's views
phantom    a message was never sent, or is not as it was sent
atomicity  survivors of a view got different messages in it, or one message came in two views
lost       a message of a member that left in good order, or is still there, has not arrived
fifo       a sender's messages came out of order, twice, or with a gap
causal     a causal or total message came before one that its sender had received
total      survivors of a view got its total messages in different orders
unsafe     in a safe group, some member got what the survivors did not, or in another order
state      a newcomer's state is not a member's state as of the view in which it joined
cut        a snapshot has a message as received but not sent, or as sent but nowhere
"""

import contextlib
import itertools
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, TypeVar

from msgspec.structs import replace

from ringway.groups import Excluded, Group, GroupSnapshot, Message, Order, View
from ringway.peer import Peer
from ringway.testing.deliveries import Fault
from ringway_overlay.errors import BadInput, Denied
from ringway_overlay.identity import Id
from ringway_overlay.tasks import EndpointClosed

T = TypeVar("T")

Place = tuple[int, int, int]  # a stay's number, and how many messages it has sent and received


@dataclass(eq=False)
class Sent:
    sender: "Stay"
    index: int
    order: Order
    causes: list["Sent"]  # the last that its sender had received of each stay
    view: int | None = None  # in which it was first received

    def __str__(self) -> str:
        return f"{self.order} message {self.index} of {self.sender}"


@dataclass(eq=False)
class Stay:
    number: int
    group: str
    peer: Id
    is_safe: bool
    sent: list[Sent] = field(default_factory=list)
    received: list[Sent] = field(default_factory=list)
    views: dict[int, list[Sent]] = field(default_factory=dict)  # with what it received in each
    latest: dict["Stay", Sent] = field(default_factory=dict)  # received, by sender
    view: View | None = None
    first_view: int = 0
    is_open: bool = False
    has_failed: bool = False  # a call has told it that it is no member
    has_left: bool = False  # in good order

    def __str__(self) -> str:
        return f"member {self.peer.short} (since view {self.first_view})"


class SynchronyHistory:
    """The judge. It is told of each step as it happens, and needs no peers and no clock."""

    def __init__(self) -> None:
        self.stays: list[Stay] = []
        self._views: dict[tuple[str, int], View] = {}
        self._faults: list[Fault] = []
        self._skips: list[tuple[str, Stay, Sent]] = []  # faults, unless it joined after the message

    def begin(self, group: str, peer: Id, *, is_safe: bool) -> Stay:
        self.stays.append(stay := Stay(len(self.stays), group, peer, is_safe))
        return stay

    def on_send(self, stay: Stay, order: Order) -> Sent:
        causes = [] if order == "fifo" else list(stay.latest.values())
        stay.sent.append(sent := Sent(stay, len(stay.sent), order, causes))
        return sent

    def on_view(self, stay: Stay, view: View) -> None:
        known, before = self._views.setdefault((stay.group, view.id), view), stay.view
        if known != view or stay.peer not in view.members:
            self._fault("view", f"{stay} got {view}, where the first to get that view got {known}")
        if before:
            older = tuple(each for each in before.members if each in view.members)
            if view.id != before.id + 1 or view.members[: len(older)] != older:
                self._fault("view", f"{stay} got {view} after {before}")
        stay.view, stay.first_view = view, stay.first_view or view.id
        stay.views[view.id] = []

    def on_message(self, stay: Stay, message: Message, number: int, index: int) -> None:
        if not (sent := self._sent_as(message, number, index)):
            return
        view, last = message.view, stay.latest.get(sent.sender)
        if view != stay.view or message.sender not in view.members:
            self._fault("view", f"{stay} got {sent} as of {view}, while it was in {stay.view}")
        if (first := sent.view or view.id) != view.id:
            self._fault("atomicity", f"{sent} came in view {first}, and to {stay} in {view.id}")
        sent.view = first
        if last and index != last.index + 1:
            self._fault("fifo", f"{stay} got {sent} after message {last.index}")
        elif not last and index:
            self._skips.append(("fifo", stay, sent.sender.sent[index - 1]))
        for cause in sent.causes:
            had = stay.latest.get(cause.sender)
            if (cause.view or 0) >= stay.first_view and not (had and had.index >= cause.index):
                self._fault("causal", f"{stay} got {sent} before its cause, {cause}")
        stay.latest[sent.sender] = sent
        stay.received.append(sent)
        stay.views.setdefault(view.id, []).append(sent)

    def on_state(self, newcomer: Stay, view: int, place: Place) -> None:
        """The donor must have had every message of the earlier views, and none of this one."""
        donor, (_, _, received) = self.stays[place[0]], place
        earlier = sum(len(messages) for number, messages in donor.views.items() if number < view)
        if received != earlier:
            detail = f"after {received} messages, and not the {earlier} before view {view}"
            self._fault("state", f"member {newcomer.peer.short} got the state of {donor} {detail}")

    def on_snapshot(self, places: list[Place], in_flight: list[list[tuple[int, int]]]) -> None:
        for (number, _, received), flying in zip(places, in_flight, strict=True):
            stay, indexes = self.stays[number], defaultdict[int, list[int]](list)
            had = ((each.sender.number, each.index) for each in stay.received[:received])
            for sender, index in itertools.chain(had, flying):
                indexes[sender].append(index)
            for sender, sent, _ in places:
                found = indexes[sender]
                if found != list(range(sent - len(found), sent)):
                    detail = f"had sent {sent}, and {stay} has or awaits {found[-5:]} as its last"
                    self._fault("cut", f"in a snapshot, {self.stays[sender]} {detail}")
                elif sent and not found:
                    self._skips.append(("cut", stay, self.stays[sender].sent[sent - 1]))

    def faults(self, *, settled: bool) -> list[Fault]:
        return [
            *self._faults,
            *self._skipped(),
            *self._disagreements(settled),
            *self._lost(settled),
        ]

    def _sent_as(self, message: Message, number: int, index: int) -> Sent | None:
        with contextlib.suppress(IndexError):
            sent = self.stays[number].sent[index]
            if (sent.sender.peer, sent.order) == (message.sender, message.order):
                return sent
        self._fault("phantom", f"{message} was not sent")
        return None

    def _skipped(self) -> Iterator[Fault]:
        for kind, stay, sent in self._skips:
            if (sent.view or sent.sender.first_view) >= stay.first_view:
                yield Fault(kind, f"{stay} has skipped {sent}")

    def _disagreements(self, settled: bool) -> Iterator[Fault]:
        for name, view in self._views:
            stays = [each for each in self.stays if each.group == name and view in each.views]
            survivors = [s for s in stays if view + 1 in s.views or (settled and s.is_open)]
            model = next(iter(survivors), None) or max(stays, key=lambda s: len(_totals(s, view)))
            messages, order = set(model.views[view]), _totals(model, view)
            for stay in stays:
                got, totals = set(stay.views[view]), _totals(stay, view)
                pair = f"in view {view}, {stay} and {model}"
                if stay in survivors and got != messages:
                    odd = min(got ^ messages, key=lambda each: (each.sender.number, each.index))
                    yield Fault("atomicity", f"{pair} did not both get {odd}")
                elif stay in survivors and totals != order:
                    yield Fault("total", f"{pair} got total messages in different orders")
                elif stay.is_safe and (
                    totals != order[: len(totals)] or (survivors and got - messages)
                ):
                    yield Fault("unsafe", f"{pair} got different messages, or another order")

    def _lost(self, settled: bool) -> Iterator[Fault]:
        """A witness was there from the sender's first view until it had gone, or until now."""
        for sender, stay in itertools.product(self.stays, repeat=2):
            if sender.sent and sender.group == stay.group and sender.first_view in stay.views:
                later = (self._views[stay.group, v] for v in stay.views if v > sender.first_view)
                has_gone = sender.has_left and any(sender.peer not in v.members for v in later)
                is_due = has_gone or (settled and sender.is_open and stay.is_open)
                if is_due and stay.latest.get(sender) is not sender.sent[-1]:
                    yield Fault("lost", f"{stay} never got {sender.sent[-1]}")

    def _fault(self, kind: str, detail: str) -> None:
        self._faults.append(Fault(kind, detail))


def _totals(stay: Stay, view: int) -> list[Sent]:
    return [each for each in stay.views[view] if each.order == "total"]


class CheckedGroup:
    """Stands for a `Group`. Each value and each state travels with its place in the history."""

    def __init__(self, history: SynchronyHistory, stay: Stay, group: Group) -> None:
        self._history, self._stay, self._group = history, stay, group

    @property
    def view(self) -> View:
        return self._group.view

    @property
    def state(self) -> Any:
        return self._group.state and self._group.state[1]

    async def send(self, value: object = None, *, order: Order = "total") -> None:
        sent = self._history.on_send(self._stay, order)
        try:
            await self._noting_failure(
                self._group.send([self._stay.number, sent.index, value], order=order)
            )
        except BadInput:
            self._stay.sent.remove(sent)
            raise

    async def receive(self) -> Message | View:
        if isinstance(item := await self._noting_failure(self._group.receive()), View):
            self._history.on_view(self._stay, item)
            return item
        self._history.on_message(self._stay, item, *item.value[:2])
        return _unwrapped(item)

    async def snapshot(self) -> GroupSnapshot:
        taken = await self._noting_failure(self._group.snapshot())
        members, states, in_flight = taken.view.members, taken.states, taken.in_flight
        self._history.on_snapshot(
            [states[member][0] for member in members],
            [[tuple(each.value[:2]) for each in in_flight[member]] for member in members],
        )
        return GroupSnapshot(
            taken.view,
            {member: state for member, (_, state) in states.items()},
            {member: [*map(_unwrapped, messages)] for member, messages in in_flight.items()},
        )

    async def _noting_failure(self, call: Awaitable[T]) -> T:
        try:
            return await call
        except (Excluded, Denied, EndpointClosed):
            self._stay.has_failed = True
            raise


def _unwrapped(message: Message) -> Message:
    return replace(message, value=message.value[2])


class VirtualSynchrony:
    """Have every member of a group join through `member`, and ask for its `faults`."""

    def __init__(self) -> None:
        self._history = SynchronyHistory()

    @contextlib.asynccontextmanager
    async def member(
        self,
        peer: Peer,
        name: str,
        *,
        state: Callable[[], object] | None = None,
        safe: bool = False,
    ) -> AsyncIterator[CheckedGroup]:
        """As `peer.group`. Its program must keep receiving, since every member gives its state."""

        def placed_state() -> object:
            return (stay.number, len(stay.sent), len(stay.received)), state and state()

        stay = self._history.begin(name, peer.id, is_safe=safe)
        async with peer.group(name, state=placed_state, safe=safe) as group:
            stay.is_open, stay.first_view = True, group.view.id
            if group.state:
                self._history.on_state(stay, group.view.id, group.state[0])
            try:
                yield CheckedGroup(self._history, stay, group)
            finally:
                stay.is_open = False
        stay.has_left = not stay.has_failed

    def faults(self, *, settled: bool = False) -> list[Fault]:
        """If `settled`, the members that are still there have had time to receive everything."""
        return self._history.faults(settled=settled)
