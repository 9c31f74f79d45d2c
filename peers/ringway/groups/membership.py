"""One member, from its request to join until it has left or is excluded.

This drives `core.member`, and decides nothing about order or views. One task follows the roster,
one sends heartbeats, one reports during a flush, one checks for silence, and one lets the core
advance. The last runs after every task that is ready, so all that those have added goes together.

A member that cannot renew its lease gives up before the hosts would remove it. To the others that
is a crash, which is always safe.
"""

import contextlib
import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NoReturn, cast

import trio

from ringway.groups.channels import CHECK_INTERVAL, Channels
from ringway.groups.core.member import Member
from ringway.groups.core.messages import (
    TOKEN_SIZE,
    Cast,
    Marker,
    MemberMessage,
    Order,
    Roster,
    Seat,
    Terms,
    weight_of,
)
from ringway.groups.core.views import LEASE
from ringway.groups.inbox import Delivery, Inbox, View, view_of
from ringway.groups.protocol import (
    FETCH_STATE,
    MAX_VALUE,
    Alive,
    Depart,
    Enter,
    EntryRefused,
    FetchState,
    GroupKey,
    Holding,
    ReadRoster,
    RecordedState,
)
from ringway.groups.recorder import StateRecorder
from ringway.raft import GroupClient
from ringway.service import PeerContext
from ringway_overlay.errors import (
    BadInput,
    Error,
    OutcomeUnknown,
    TooLarge,
    Unavailable,
    afresh,
)
from ringway_overlay.identity import Id
from ringway_overlay.link.contact import Contact, Via
from ringway_overlay.packing import pack, unpack
from ringway_overlay.rpc import Stream
from ringway_overlay.tasks import EndpointClosed, Signal, open_background, open_nursery

STALL_TIMEOUT = 10.0  # for which a program with a full inbox may receive nothing
OUTBOX_LIMIT = 256 << 10  # bytes, past which `send` waits

_LEASE = 0.95 * LEASE / 1000  # seconds. The rest allows for clocks that run at different rates
_HEARTBEAT_INTERVAL = 3.0  # a lease outlasts this and a search for the next Raft leader
_RETRY_DELAY = 0.1
_ACK_DELAY = 0.02  # for acknowledgements that no sender is waiting for
_BACKLOG_LIMIT = 256 << 20  # bytes of the inbox or the outbox, past which flow control has failed
_MAX_MESSAGE = 2 * MAX_VALUE  # a cast of the largest value, with room to spare

# A union is no `type` to a type checker.
_ENTERED, _MEMBER_MESSAGE = cast(Any, EntryRefused | None), cast(Any, MemberMessage)
_REFUSALS = {"mismatch": BadInput, "limit": TooLarge}


class Excluded(Error):
    """A member has been put out of its group. It may join again, as a newcomer."""


@dataclass
class Counts:
    sent: int = 0
    delivered: int = 0
    views: int = 0
    exclusions: int = 0


class Membership:
    member: Member  # from the first view on
    view: View  # the latest that it has installed, which its program may not have reached
    first_roster: Roster

    def __init__(
        self, context: PeerContext, hosts: GroupClient, group: GroupKey, counts: Counts
    ) -> None:
        self.group, self.token = group, context.world.secret(TOKEN_SIZE)
        self.inbox = Inbox()
        self.recorder = StateRecorder(self.inbox, self.token, self._send_marker)
        self.changed = Signal()  # after each advance of the core, and at the end
        self.error: Error | None = None  # why it has ended
        self.is_admitted = False
        self._ended = trio.Event()
        self.departed = trio.Event()  # once the hosts have been told, or cannot be
        self._context, self._hosts, self._counts = context, hosts, counts
        self._scope = trio.CancelScope()
        self._channels: Channels
        self._has_work, self._has_news = trio.Event(), trio.Event()  # for the core; for the hosts
        self._acks_due = math.inf
        self._renewed_at = context.world.uptime()
        self._trouble = ""  # with the last request to the hosts
        self._has_seat = True  # as far as we know
        self.inbox.on_room = self._wake

    def require_member(self) -> None:
        if self.error:
            raise afresh(self.error)

    async def wait_until(self, condition: Callable[[], object]) -> None:
        self.require_member()
        while not condition():
            await self.changed.wait()
            self.require_member()

    # Sending.

    def require_backlog_bounded(self) -> None:
        """A program that keeps cancelling its wait for room would otherwise fill the memory."""
        if self.member.outbox_weight > _BACKLOG_LIMIT:
            raise Unavailable(f"{self.group} is far behind, and nothing more can be queued")

    def send(self, order: Order, value: bytes) -> None:
        self.member.send(order, value)
        self._counts.sent += 1
        self._wake()

    def has_room(self) -> bool:
        return self.member.outbox_weight < OUTBOX_LIMIT

    def _send_marker(self, marker: Marker) -> None:
        self.member.send_marker(marker)
        self._wake()

    async def fetch_state(self, giver: Seat, view: int, snapshot: int) -> RecordedState:
        request = FetchState(self.group, self.token, giver.token, view, snapshot)
        if recorded := await self._context.rpc.call(giver.contact, FETCH_STATE, request):
            return recorded
        raise Unavailable(f"member {giver.contact.id.short} left before it gave its state")

    # Leaving.

    async def drain(self) -> None:
        """Receive no more, and flush."""
        self.inbox.close()
        self.recorder.close()
        self._wake()
        await self.flush()

    async def flush(self) -> None:
        """Wait until every member has delivered all that this one has sent."""
        await self.wait_until(lambda: not self.member.has_unsent)
        await self.wait_until_stable()

    async def wait_until_stable(self) -> None:
        """As `flush`, for only the messages that have left the outbox."""
        multicast = self.member.multicast
        last = multicast.sent
        await self.wait_until(lambda: multicast.stable >= last or multicast.view < self.view.id)

    def end(self, error: Error) -> None:
        """The hosts are told in the background, so that cancellation cannot prevent it."""
        if not self.error:
            self.error = error
            self._scope.cancel()
            self._ended.set()
            self.inbox.close()
            self.recorder.close()
            self.changed.notify()

    def _on_removal(self) -> None:
        self._has_seat = False
        self._exclude("it was silent, or out of a member's reach, or the hosts were recovered")

    def _exclude(self, reason: str) -> None:
        if not self.error:
            self._counts.exclusions += 1
            self.end(Excluded(f"this peer was put out of {self.group}: {reason}"))

    # The other members' requests.

    async def serve_channel(self, stream: Stream, sender: bytes) -> None:
        """Until the sender, or this member, is no longer in the group."""

        async def end_with_membership() -> None:
            await self._ended.wait()
            nursery.cancel_scope.cancel()

        stream.send_nowait(b"")
        async with open_background() as nursery:
            nursery.start_soon(end_with_membership)
            while True:
                if data := await stream.receive_bytes(_MAX_MESSAGE):
                    message = unpack(data, _MEMBER_MESSAGE)
                    if not await self._is_member(sender, stream.remote.id, message.view):
                        break
                    self.member.on_message(sender, message)
                    self._wake()

    async def serve_state(self, asker: Id, request: FetchState) -> RecordedState | None:
        if not await self._is_member(request.asker, asker, request.view):
            return None
        return await self.recorder.fetch(request.asker, request.view, request.snapshot)

    async def _is_member(self, token: bytes, peer: Id, view: int) -> bool:
        """A member that is a view ahead can wait. We have the cut, so we need nothing from it."""
        while not (self.error or (self.is_admitted and self.view.id >= view)):
            await self.changed.wait()
        rank = None if self.error else self.member.ranks.get(token)
        return rank is not None and self.view.members[rank] == peer

    # The tasks.

    async def run(self, terms: Terms, *, has_state: bool) -> None:
        try:
            with self._scope:
                await self._enter(terms, has_state)
                async with open_nursery() as nursery:
                    self._channels = Channels(
                        self._context, nursery, self.group, self.token, self._missed_by
                    )
                    nursery.start_soon(self._keep_sending_heartbeats)
                    nursery.start_soon(self._keep_checking)
                    await self._follow_roster(nursery)
        except Error as error:
            self.end(error)
        finally:
            self.end(EndpointClosed())
            try:
                await self._depart()
            finally:
                self.departed.set()

    async def _enter(self, terms: Terms, has_state: bool) -> None:
        try:
            request = Enter(self.group, self.token, self._contact(), has_state, terms)
            refusal = await self._hosts.command(request, _ENTERED)
        except OutcomeUnknown as error:
            raise Unavailable(f"{self.group} was not joined: {error.__cause__}") from None
        except Error:
            self._has_seat = False
            raise
        if refusal:
            self._has_seat = False
            raise _REFUSALS[refusal.kind](refusal.reason)

    def _contact(self) -> Contact:
        """A client is dialled where the hosts see it, and if that is a NAT, through its host."""
        context = self._context
        if context.me.addresses:
            return context.me
        host = context.router.attached_host() or next(iter(context.router.known_hosts()), None)
        seen_at = tuple(context.endpoint.observed.addresses)[:1]
        return Contact(context.me.id, seen_at, via=Via.of(host) if host else None)

    async def _depart(self) -> None:
        if self._has_seat:
            with contextlib.suppress(Error):
                await self._hosts.command(Depart(self.group, self.token), bool)

    async def _follow_roster(self, nursery: trio.Nursery) -> None:
        version = None
        while not self.error:
            try:
                question = ReadRoster(self.group, version)
                roster = await self._hosts.ask(question, Roster, is_wait=version is not None)
            except Unavailable as error:
                await self._pause_after(error)
                continue
            version, was_admitted = roster.version, self.is_admitted
            self._on_roster(roster)
            if self.is_admitted and not was_admitted:
                nursery.start_soon(self._keep_advancing)
                nursery.start_soon(self._keep_reporting)

    def _on_roster(self, roster: Roster) -> None:
        if self.error:
            return
        if not any(seat.token == self.token for seat in roster.seats):
            self._on_removal()
        elif any(seat.token == self.token for seat in roster.members):
            if self.is_admitted:
                self.member.on_roster(roster)
            else:
                self.member, self.first_roster = Member(self.token, roster), roster
                self.is_admitted = True
            if self.token in roster.accused:
                self._has_news.set()
            self._channels.set_members(roster.survivors)
            self._advance()

    async def _keep_sending_heartbeats(self) -> NoReturn:
        """Sooner when it has suspects to name or to clear, or is suspected itself."""
        while True:
            pause = self._renewed_at + _HEARTBEAT_INTERVAL - self._context.world.uptime()
            with trio.move_on_after(max(pause, 0)):
                await self._has_news.wait()
            self._has_news, sent_at = trio.Event(), self._context.world.uptime()
            try:
                heartbeat = Alive(self.group, self.token, self._channels.suspects)
                if not await self._hosts.command(heartbeat, bool):
                    self._on_removal()
                self._renewed_at, self._trouble = sent_at, ""
            except Unavailable as error:
                self._has_news.set()
                await self._pause_after(error)

    async def _keep_reporting(self) -> NoReturn:
        reported: Holding | None = None
        while True:
            held = self.member.report
            report = held and Holding(self.group, self.token, self.view.id, held)
            if not report or report == reported:
                await self.changed.wait()
                continue
            try:
                await self._hosts.command(report, bool)
                reported = report
            except Unavailable as error:
                await self._pause_after(error)

    async def _pause_after(self, error: Unavailable) -> None:
        """The lease decides when to give up."""
        if isinstance(error, EndpointClosed):
            raise error
        self._trouble = f" ({error.__cause__ or error})"
        await trio.sleep(_RETRY_DELAY)

    async def _keep_checking(self) -> NoReturn:
        inbox, taken, stalled_checks = self.inbox, 0, 0
        while True:
            await trio.sleep(CHECK_INTERVAL)
            suspects = self._channels.suspects
            self._channels.check()
            if self._channels.suspects != suspects:
                self._has_news.set()
            is_stalled = inbox.is_open and not inbox.has_room and inbox.taken == taken
            taken, stalled_checks = inbox.taken, stalled_checks + 1 if is_stalled else 0
            backlog = inbox.weight + (
                self.member.multicast.unsafe_weight if self.is_admitted else 0
            )
            if self._context.world.uptime() > self._renewed_at + _LEASE:
                self._exclude(f"it was out of touch with the hosts for too long{self._trouble}")
            elif stalled_checks * CHECK_INTERVAL >= STALL_TIMEOUT or backlog > _BACKLOG_LIMIT:
                self._exclude("its program did not keep receiving, and held the others up")

    # Driving the core.

    def _wake(self) -> None:
        self._has_work.set()

    async def _keep_advancing(self) -> NoReturn:
        while True:
            await self._has_work.wait()
            self._has_work = trio.Event()
            self._advance()

    def _advance(self) -> None:
        if self.error:
            return
        member, now = self.member, trio.current_time()
        has_room, are_acks_due = self.inbox.has_room, now >= self._acks_due
        member.advance(has_room=has_room, acknowledge_all=are_acks_due)
        self._transmit()
        for delivery in member.take_deliveries():
            if isinstance(delivery, Cast):
                self._deliver(delivery)
            else:
                self._install(delivery)
        if are_acks_due:
            self._acks_due = math.inf
        if has_room and member.multicast.owes_acks and self._acks_due == math.inf:
            self._acks_due = now + _ACK_DELAY
            self._context.world.timers.call_at(self._acks_due, self._wake)
        self.inbox.announce()
        self.changed.notify()

    def _transmit(self) -> None:
        members, batches = self.member.roster.members, defaultdict[bytes, list[bytes]](list)
        for rank, message in self.member.multicast.take_outgoing():
            data = pack(message)
            for seat in members if rank is None else [members[rank]]:
                batches[seat.token].append(data)
        self._channels.send(batches)

    def _missed_by(self, token: bytes) -> list[bytes]:
        return list(map(pack, self.member.multicast.repeat_for(self.member.ranks[token])))

    def _deliver(self, cast: Cast) -> None:
        if cast.values:
            sender, view, order = self.view.members[cast.sender], self.view, cast.order
            messages = [Delivery(sender, value, view, order) for value in cast.values]
            self.inbox.add_messages(messages, weight_of(cast.values))
            self.recorder.on_messages(cast.sender, messages)
            self._counts.delivered += len(messages)
        if cast.marker:
            self.recorder.on_marker(cast.sender, cast.marker)

    def _install(self, roster: Roster) -> None:
        self.view = view_of(roster)
        self.recorder.on_view(roster)
        self.inbox.add(self.view)
        self._counts.views += 1
