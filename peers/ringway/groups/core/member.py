"""One member, from the view in which it joins to the last that has it.

A driver gives it the program's values, the other members' messages and the hosts' rosters. It then
calls `advance`, and takes the messages to send, the deliveries, and the report for the hosts.

Values wait in an outbox until the window has room and no view is changing. All that wait for the
same order go in one cast, so the cost of the protocol is shared by as many values as the load
allows, and no value waits for a timer.

The hosts install no view before every survivor has reported on the one before. So a member is never
more than one view behind the roster, however many rosters it misses.
"""

from collections import deque
from dataclasses import dataclass

from ringway.groups.core.messages import (
    VALUE_OVERHEAD,
    Cast,
    Marker,
    MemberMessage,
    Order,
    Roster,
)
from ringway.groups.core.multicast import Multicast

_CAST_WEIGHT = 56 << 10  # at which a cast is full. A link takes 64 KiB without a reservation


@dataclass(slots=True)
class _Batch:
    order: Order
    values: list[bytes]
    weight: int = 0
    marker: Marker | None = None


class Member:
    def __init__(self, token: bytes, roster: Roster) -> None:
        """The roster has the member's first view."""
        self.token = token
        self.roster: Roster
        self.multicast: Multicast
        self.outbox_weight = 0
        self.report: list[int] | None = None  # for the hosts, while the view is changing
        self._outbox: deque[_Batch] = deque()
        self._deliveries: list[Cast | Roster] = []
        self._install(roster)
        self.on_roster(roster)

    @property
    def has_unsent(self) -> bool:
        return bool(self._outbox)

    def send(self, order: Order, value: bytes) -> None:
        weight, last = len(value) + VALUE_OVERHEAD, self._outbox[-1] if self._outbox else None
        if not last or last.order != order or last.marker or last.weight + weight > _CAST_WEIGHT:
            self._outbox.append(last := _Batch(order, []))
        last.values.append(value)
        last.weight += weight
        self.outbox_weight += weight

    def send_marker(self, marker: Marker) -> None:
        self._outbox.append(_Batch("fifo", [], marker=marker))

    def on_message(self, source: bytes, message: MemberMessage) -> None:
        """The driver holds a message of a later view back until that view is installed."""
        if message.view == self.roster.view:
            self.multicast.receive(self.ranks[source], message)

    def on_roster(self, roster: Roster) -> None:
        """The roster has this member among its survivors."""
        if roster.view != self.roster.view:
            assert roster.last_cut is not None, "the view had this survivor"
            self.multicast.finish(roster.last_cut)
            self._deliveries += self.multicast.take_deliveries()
            self._install(roster)
        self.roster = roster
        if roster.is_changing and not self.multicast.is_stopped:
            self.multicast.stop()
            self.report = self.multicast.held
        if roster.flush:
            self.multicast.fetch(roster.flush)

    def advance(self, *, has_room: bool, acknowledge_all: bool = False) -> None:
        """A member whose program has no room for more withholds its acknowledgements."""
        multicast, flush = self.multicast, self.roster.flush
        multicast.deliver()
        while True:
            while self._outbox and multicast.may_cast:
                batch = self._outbox.popleft()
                self.outbox_weight -= batch.weight
                multicast.cast(batch.order, batch.values, batch.marker)
            multicast.deliver()
            multicast.announce_turns()
            if has_room:
                multicast.acknowledge(everything=acknowledge_all or multicast.is_safe)
            multicast.release()
            if not (self._outbox and multicast.may_cast):  # our own ack may have made room
                break
        if flush and multicast.holds(flush.cut):
            self.report = flush.cut

    def take_deliveries(self) -> list[Cast | Roster]:
        """In order: the casts of a view, then the roster that began the next, and so on."""
        deliveries, self._deliveries = self._deliveries, []
        return deliveries + self.multicast.take_deliveries()

    def _install(self, roster: Roster) -> None:
        self.roster, self.report = roster, None
        self.ranks = {seat.token: rank for rank, seat in enumerate(roster.members)}
        size, me = len(roster.members), self.ranks[self.token]
        self.multicast = Multicast(roster.view, size, me, is_safe=roster.terms.safe)
        self._deliveries.append(roster)
