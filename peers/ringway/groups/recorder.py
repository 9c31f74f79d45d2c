"""The states that a member keeps for others to fetch: for newcomers, and for snapshots.

Each is fetched once, by a call that waits until the program has given the state. An asker whose
call fails starts again, with a new join or a new snapshot, so nothing is kept for a second call.
"""

import functools
from collections.abc import Callable

from ringway.groups.core.messages import Marker, Roster
from ringway.groups.core.snapshots import Recordings
from ringway.groups.inbox import Delivery, Inbox, StateCall
from ringway.groups.protocol import MAX_STATE, InFlight, RecordedState
from ringway_overlay.errors import Error, TooLarge, afresh
from ringway_overlay.tasks import Signal

_IN_FLIGHT_OVERHEAD = 64  # bytes that a message in flight takes on the wire, besides its value

_Wanted = tuple[bytes, int, int]  # the asker's token, the view, and the snapshot's number or 0


class StateRecorder:
    def __init__(self, inbox: Inbox, token: bytes, send_marker: Callable[[Marker], None]) -> None:
        self.changed = Signal()
        self._inbox, self._token, self._send_marker = inbox, token, send_marker
        self._roster = Roster()
        self._recordings = Recordings[Delivery](0, 0)
        self._calls: dict[_Wanted, StateCall] = {}
        self._is_closed = False

    def on_view(self, roster: Roster) -> None:
        """Call this before the view goes into the inbox."""
        self._roster, self._recordings = roster, Recordings(roster.view, len(roster.members))
        tokens = {seat.token for seat in roster.members}
        self._drop(lambda asker, _, snapshot: bool(snapshot) or asker not in tokens)
        newcomers = [s.token for s in roster.members if s.since == roster.view and s.has_state]
        if newcomers and roster.donor and roster.donor.token == self._token:
            self._inbox.add(call := StateCall(self.changed.notify))
            self._calls |= {(token, roster.view, 0): call for token in newcomers}
        self.changed.notify()

    def on_messages(self, sender: int, messages: list[Delivery]) -> None:
        self._recordings.on_messages(sender, messages)

    def on_marker(self, sender: int, marker: Marker) -> None:
        self.begin_snapshot(marker)
        self._recordings.on_marker(sender, marker)
        self.changed.notify()

    def begin_snapshot(self, marker: Marker) -> None:
        if recording := self._recordings.begin(marker):
            initiator = self._roster.members[marker.initiator].token
            self._drop(lambda asker, _, snapshot: bool(snapshot) and asker == initiator)
            call = StateCall(functools.partial(self._send_marker, marker), recording)
            self._calls[initiator, marker.view, marker.number] = call
            self._inbox.add(call)

    async def fetch(self, asker: bytes, view: int, snapshot: int) -> RecordedState | None:
        """The member has installed the view."""
        wanted = asker, view, snapshot
        while not (call := self._calls.get(wanted)) or not _is_complete(call):
            if self._is_closed or not (call or (snapshot and view == self._roster.view)):
                return None
            await self.changed.wait()
        del self._calls[wanted]
        if isinstance(call.state, Error):
            raise afresh(call.state)
        assert call.state is not None, "it is complete"
        in_flight = list[Delivery]()
        if call.recording:
            in_flight, call.recording.in_flight = call.recording.in_flight, []
        return _recorded(call.state, in_flight)

    def close(self) -> None:
        self._is_closed = True
        self._calls.clear()
        self.changed.notify()

    def _drop(self, is_unwanted: Callable[[bytes, int, int], bool]) -> None:
        self._calls = {key: call for key, call in self._calls.items() if not is_unwanted(*key)}


def _is_complete(call: StateCall) -> bool:
    return call.state is not None and not (call.recording and call.recording.open_channels)


def _recorded(state: bytes, in_flight: list[Delivery]) -> RecordedState:
    size = sum(len(each.data) + _IN_FLIGHT_OVERHEAD for each in in_flight)
    if in_flight and len(state) + size > MAX_STATE:
        raise TooLarge(
            f"a member's state and the messages in flight to it are at most {MAX_STATE:,} bytes"
        )
    messages = [InFlight(each.sender, each.order, each.view.id, each.data) for each in in_flight]
    views = {each.view.id: each.view.members for each in in_flight}
    return RecordedState(state, messages, list(views.items()))
