"""Bugs to plant in process groups, each with the kind of fault that a checker must find."""

from collections import deque

from ringway.groups.core.multicast import Multicast
from ringway.groups.core.snapshots import Recordings
from ringway.groups.inbox import Inbox, StateCall
from ringway.groups.membership import Membership


def _after(patch, owner, name, step):
    original = getattr(owner, name)

    def patched(self, *arguments):
        original(self, *arguments)
        step(self, *arguments)

    patch.setattr(owner, name, patched)


def a_batch_is_reversed(patch):
    original = Multicast.cast

    def cast(self, order, values, marker=None):
        original(self, order, values[::-1] if order == "fifo" else values, marker)

    patch.setattr(Multicast, "cast", cast)


def vector_clocks_are_ignored(patch):
    original = Multicast._has_causes
    patch.setattr(
        Multicast, "_has_causes", lambda self, cast: cast.order == "causal" or original(self, cast)
    )


def turns_are_ignored(patch):
    patch.setattr(Multicast, "_has_turn", lambda *_: True)
    patch.setattr(Multicast, "_take_turn", lambda *_: None)


def the_flush_forgets_announced_turns(patch):
    def forget(self):
        self._turns, self._announcements = deque(), deque()

    original = Multicast.finish
    patch.setattr(Multicast, "finish", lambda self, cut: forget(self) or original(self, cut))


def nothing_is_fetched(patch):
    patch.setattr(Multicast, "fetch", lambda *_: None)
    patch.setattr(Multicast, "holds", lambda *_: True)


def delivery_goes_on_during_the_flush(patch):
    patch.setattr(Multicast, "deliver", Multicast._deliver_all)


def safe_delivery_waits_for_nobody(patch):
    def release_all(self):
        self._deliveries += self._unsafe
        self._unsafe, self.unsafe_weight = deque(), 0

    _after(patch, Multicast, "release", release_all)


def messages_in_flight_are_not_recorded(patch):
    patch.setattr(Recordings, "on_messages", lambda *_: None)


def the_state_is_taken_too_soon(patch):
    def answer_at_once(self, item):
        if isinstance(item, StateCall) and not item.recording and self.is_open:
            self._on_call(item)

    _after(patch, Inbox, "add", answer_at_once)


def a_view_is_given_twice(patch):
    _after(patch, Membership, "_install", lambda self, _: self.inbox.add(self.view))


IN_THE_CORE = {
    a_batch_is_reversed: "fifo",
    vector_clocks_are_ignored: "causal",
    turns_are_ignored: "total",
    the_flush_forgets_announced_turns: "total",
    nothing_is_fetched: "atomicity",
    delivery_goes_on_during_the_flush: "atomicity",
    safe_delivery_waits_for_nobody: "unsafe",
}
