"""One member in one view: FIFO, causal and total order, stability, and its part in the flush.

Every member numbers its casts, and sends each to all the others. A cast is **held** once it and all
of its sender's earlier casts have arrived. It is **delivered** once these rules allow:

    fifo    Its sender's earlier casts, of any order, have been delivered.
    causal  So has all that its sender had delivered, which its vector clock says (CBCAST).
    total   And it is its sender's turn (ABCAST).

The oldest member is the sequencer. It delivers a total cast as if that were causal, and tells the
others whose turn it took. Turns travel in the sequencer's own casts, so they need no protocol of
their own, and the total order never contradicts the causal one.

A cast is **stable** once every member has delivered it. Until then every member keeps it, as it may
have to pass it on in a flush. Of the matrix clock that says so, each member keeps the column about
its own casts, and tells the others the minimum. A sender has only a window of unstable casts, so a
member that withholds its acknowledgements slows the group down, and all memory is bounded.

A member that is removed may have delivered casts that no survivor does, and in another order. A
**safe** group prevents that, as Totem does: a delivered cast is **released** to the program only
once it is stable. Other groups release a cast as they deliver it.

The view ends in three steps. A member `stop`s, and from then on neither casts nor delivers. The
hosts make the **cut** from what the survivors hold, and each survivor will `fetch` what it lacks.
Once all hold the cut, each will `finish`. The invariant is that a survivor has delivered nothing
beyond the cut. So all survivors finish from the same casts by the same rules, and have then
delivered the same set, with the total casts in the same order.
"""

import itertools
import operator
from collections import deque

from ringway.groups.core.messages import (
    Ack,
    Cast,
    Flush,
    Marker,
    MemberMessage,
    Order,
    Stable,
    Want,
)
from ringway_overlay.errors import Malformed

WINDOWS = 4 << 20  # bytes of unstable casts, which the members of a view share equally
SEQUENCER = 0

_ACKS_PER_WINDOW = 4

Outgoing = tuple[int | None, MemberMessage]  # to a rank, or to all the others


class _SenderLog:
    """One sender's casts, from the first that is unstable to the last that is held."""

    def __init__(self) -> None:
        self.unstable: deque[Cast] = deque()  # that have been delivered here
        self.waiting: deque[Cast] = deque()
        self.held = self.stable = 0
        self.acknowledged = 0
        self.unacknowledged_weight = 0

    def between(self, after: int, through: int) -> list[Cast]:
        kept = itertools.chain(self.unstable, self.waiting)
        return [cast for cast in kept if after < cast.number <= through]

    def forget(self, stable: int) -> int:
        """Return the weight that this frees."""
        self.stable, freed = max(self.stable, stable), 0
        while self.unstable and self.unstable[0].number <= stable:
            freed += self.unstable.popleft().weight
        return freed


class Multicast:
    def __init__(self, view: int, size: int, me: int, *, is_safe: bool) -> None:
        self.view, self.me, self.is_safe = view, me, is_safe
        self.unsafe_weight = 0  # of the casts that are delivered, and not yet released
        self.is_stopped = False
        self._logs = [_SenderLog() for _ in range(size)]
        self._delivered = [0] * size  # the vector clock
        self._delivered_by = [0] * size  # our column of the matrix clock
        self._window, self._unstable_weight = WINDOWS // size, 0
        self._backlogged: set[int] = set()  # senders with casts waiting
        self._unacknowledged: set[int] = set()  # senders
        self._is_sequencer = me == SEQUENCER
        self._turns: deque[int] = deque()  # that have been announced, and not yet taken
        self._announcements: deque[Cast] = deque()  # whose turns have yet to be read
        self._unannounced: list[int] = []  # turns that the sequencer has taken
        self._our_wants: dict[int, tuple[int, Want]] = {}  # by sender, with the holder
        self._their_wants: dict[tuple[int, int], Want] = {}  # by asker and sender
        self._outgoing: list[Outgoing] = []
        self._unsafe: deque[Cast] = deque()
        self._announced_stable = 0
        self._deliveries: list[Cast] = []

    @property
    def held(self) -> list[int]:
        return [log.held for log in self._logs]

    @property
    def sent(self) -> int:
        return self._logs[self.me].held

    @property
    def stable(self) -> int:
        """Of our own casts."""
        return self._logs[self.me].stable

    @property
    def may_cast(self) -> bool:
        """Stable casts that wait behind an unstable one are in no window, so they count too."""
        has_window = self._unstable_weight < self._window and self.unsafe_weight < WINDOWS
        return has_window and not self.is_stopped

    @property
    def owes_acks(self) -> bool:
        return bool(self._unacknowledged)

    def take_outgoing(self) -> list[Outgoing]:
        outgoing, self._outgoing = self._outgoing, []
        return outgoing

    def take_deliveries(self) -> list[Cast]:
        deliveries, self._deliveries = self._deliveries, []
        return deliveries

    # Sending and receiving.

    def cast(self, order: Order, values: list[bytes], marker: Marker | None = None) -> None:
        turns, self._unannounced = self._unannounced, []
        if order == "total" and self._is_sequencer:
            turns.append(self.me)
        clock = [] if order == "fifo" else self._delivered.copy()
        number = self.sent + 1
        cast = Cast(self.view, self.me, number, order, clock, values, turns, self.stable, marker)
        self._unstable_weight += cast.weight
        self._outgoing.append((None, cast))
        self._hold(cast)
        if self._is_sequencer:  # at once, so that no other cast takes a turn before it
            self._deliver_next(self.me)

    def announce_turns(self) -> None:
        """Turns wait for no window. The casts that they order have been counted in one."""
        if self._unannounced:
            self.cast("fifo", [])

    def receive(self, source: int, message: MemberMessage) -> None:
        size = len(self._logs)
        match message:
            case Cast(sender=sender, clock=clock, turns=turns):
                if max([sender, *turns]) >= size or len(clock) not in (0, size):
                    raise Malformed("a cast does not fit its view")
                if sender != self.me and message.number == self._logs[sender].held + 1:
                    self._hold(message)
                    self._logs[sender].forget(message.stable)
            case Ack(delivered=delivered):
                self._on_ack(source, delivered)
            case Stable(stable=stable):
                self._logs[source].forget(stable)
            case Want(sender=sender, after=after, through=through) if sender < size:
                self._their_wants[source, sender] = message
                self._outgoing += ((source, c) for c in self._logs[sender].between(after, through))

    def repeat_for(self, rank: int) -> list[MemberMessage]:
        """All that a member may have missed, with which a new channel to it begins."""
        messages: list[MemberMessage] = [Ack(self.view, self._logs[rank].acknowledged)]
        messages.append(Stable(self.view, self.stable))
        messages += self._logs[self.me].between(self._delivered_by[rank], self.sent)
        messages += (want for holder, want in self._our_wants.values() if holder == rank)
        for (asker, sender), want in self._their_wants.items():
            if asker == rank:
                messages += self._logs[sender].between(want.after, want.through)
        return messages

    def _hold(self, cast: Cast) -> None:
        log = self._logs[cast.sender]
        log.waiting.append(cast)
        log.held += 1
        self._backlogged.add(cast.sender)
        if cast.turns and not self._is_sequencer:
            self._announcements.append(cast)

    # Delivery.

    def deliver(self) -> None:
        if not self.is_stopped:
            self._deliver_all()

    def _deliver_all(self) -> None:
        while self._announcements:
            self._turns += self._announcements.popleft().turns
        has_progressed = True
        while has_progressed:
            has_progressed = False
            for sender in sorted(self._backlogged):
                waiting = self._logs[sender].waiting
                while waiting and self._is_deliverable(waiting[0]):
                    if waiting[0].order == "total":
                        self._take_turn(sender)
                    self._deliver_next(sender)
                    has_progressed = True

    def _is_deliverable(self, cast: Cast) -> bool:
        return self._has_turn(cast) and self._has_causes(cast)

    def _has_turn(self, cast: Cast) -> bool:
        if cast.order != "total" or self._is_sequencer:
            return True
        return bool(self._turns) and self._turns[0] == cast.sender

    def _has_causes(self, cast: Cast) -> bool:
        return all(map(operator.le, cast.clock, self._delivered))

    def _take_turn(self, sender: int) -> None:
        if self._is_sequencer:
            self._unannounced.append(sender)
        else:
            self._turns.popleft()

    def _deliver_next(self, sender: int) -> None:
        log = self._logs[sender]
        log.unstable.append(cast := log.waiting.popleft())
        log.unacknowledged_weight += cast.weight
        self._delivered[sender] += 1
        self._unacknowledged.add(sender)
        if self.is_safe:
            self._unsafe.append(cast)
            self.unsafe_weight += cast.weight
        else:
            self._deliveries.append(cast)
        if not log.waiting:
            self._backlogged.discard(sender)

    # Stability.

    def acknowledge(self, *, everything: bool) -> None:
        """Unless for `everything`, only to the senders that may soon run out of window."""
        for sender in sorted(self._unacknowledged):
            log, is_own = self._logs[sender], sender == self.me
            if everything or is_own or log.unacknowledged_weight * _ACKS_PER_WINDOW >= self._window:
                log.acknowledged, log.unacknowledged_weight = self._delivered[sender], 0
                self._unacknowledged.remove(sender)
                if is_own:
                    self._on_ack(sender, log.acknowledged)
                else:
                    self._outgoing.append((sender, Ack(self.view, log.acknowledged)))

    def _on_ack(self, rank: int, delivered: int) -> None:
        self._delivered_by[rank] = max(self._delivered_by[rank], delivered)
        self._unstable_weight -= self._logs[self.me].forget(min(self._delivered_by))

    def release(self) -> None:
        """In a safe group, pass on the casts that are stable, in the order of their delivery."""
        if self.is_safe and self._announced_stable < self.stable:
            self._announced_stable = self.stable
            self._outgoing.append((None, Stable(self.view, self.stable)))
        unsafe = self._unsafe
        while unsafe and unsafe[0].number <= self._logs[unsafe[0].sender].stable:
            self._deliveries.append(cast := unsafe.popleft())
            self.unsafe_weight -= cast.weight

    # The flush.

    def stop(self) -> None:
        """A sequencer has delivered by the turns that it took, so the cut must have them all."""
        self.announce_turns()
        self.is_stopped = True

    def holds(self, cut: list[int]) -> bool:
        return all(map(operator.ge, self.held, cut))

    def fetch(self, flush: Flush) -> None:
        """Ask for the casts of removed members. A survivor's own are on their way already."""
        for sender, (through, holder) in enumerate(zip(flush.cut, flush.holders, strict=True)):
            want = Want(self.view, sender, self._logs[sender].held, through)
            asked, earlier = self._our_wants.get(sender, (None, want))
            is_new = (asked, earlier.through) != (holder, through)
            if want.after < through and holder != sender and is_new:
                self._our_wants[sender] = holder, want
                self._outgoing.append((holder, want))

    def finish(self, cut: list[int]) -> None:
        """Deliver the rest of the view, as every other survivor does.

        A cast stays undelivered if it depends on one that no survivor holds. That takes two
        failures, and never befalls a survivor's own cast, whose causes the survivor holds.
        """
        for log, last in zip(self._logs, cut, strict=True):
            log.waiting = deque(cast for cast in log.waiting if cast.number <= last)
        self._announcements = deque(c for c in self._announcements if c.number <= cut[SEQUENCER])
        # The announced turns come first, since some survivor may have delivered by them. This
        # brings all survivors to the same state, wherever each had stopped.
        self._is_sequencer = False
        self._deliver_all()
        # A turn that is left is for a lost cast, so no survivor has gone past it.
        while self._turns:
            self._turns.popleft()
            self._deliver_all()
        # The casts that got no turn are ordered by each survivor alike, as a sequencer would.
        self._is_sequencer = True
        self._deliver_all()
        self._deliveries += self._unsafe
