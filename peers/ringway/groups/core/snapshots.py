"""One member's part in snapshots, after Chandy and Lamport, "Distributed Snapshots" (1985).

Each sender's casts are delivered in order, so they are the paper's channels. A member records its
program's state where the first marker of a snapshot stands among its deliveries, and then casts a
marker of its own. What it delivers after that place, and before a sender's marker, was in flight.

No recorded state then shows a message whose sending is not in its sender's recorded state. A
snapshot belongs to one view, and a member takes part in each initiator's latest only.
"""

from dataclasses import dataclass, field
from typing import Generic, TypeVar

from ringway.groups.core.messages import Marker

T = TypeVar("T")


@dataclass(eq=False)
class Recording(Generic[T]):
    marker: Marker
    open_channels: set[int]  # the senders whose markers are yet to come
    in_flight: list[T] = field(default_factory=list)


class Recordings(Generic[T]):
    def __init__(self, view: int, size: int) -> None:
        self._view, self._size = view, size
        self._latest: dict[int, Recording[T]] = {}  # by initiator

    def begin(self, marker: Marker) -> Recording[T] | None:
        """Return a recording if the snapshot is news. The state must then be recorded here."""
        latest = self._latest.get(marker.initiator)
        is_news = not latest or latest.marker.number < marker.number
        if not (is_news and marker.view == self._view and marker.initiator < self._size):
            return None
        recording = self._latest[marker.initiator] = Recording(marker, set(range(self._size)))
        return recording

    def on_marker(self, sender: int, marker: Marker) -> None:
        if (recording := self._latest.get(marker.initiator)) and recording.marker == marker:
            recording.open_channels.discard(sender)

    def on_messages(self, sender: int, messages: list[T]) -> None:
        for recording in self._latest.values():
            if sender in recording.open_channels:
                recording.in_flight += messages
