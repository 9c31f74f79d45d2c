"""The hooks through which mailboxes and retained events, which lie above pub/sub, plug into it."""

from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from ringway.content import Selector
from ringway.pubsub.events import Event
from ringway.pubsub.log import EventRecord, RecordBatch
from ringway_overlay.identity import Id


class DurableSink(Protocol):
    """Stores published events in the mailboxes that want them.

    The publisher offers the sink every event. A flush then asks about the seqs from `first` to
    `last`.
    """

    on_change: list[Callable[[], None]]
    on_discard: list[Callable[[int, str], None]]  # with how many events, and why
    is_backed_up: bool  # if False, no event has to wait for the sink

    @property
    def stored(self) -> list[int]:
        """How many events each mailbox has stored, for the mailboxes that have stored any."""

    def must_wait(self, subject: str, attributes: dict[str, Any], since: float) -> bool:
        """Whether an event must still wait for room, having waited `since` a time."""

    def offer(self, batch: RecordBatch) -> None: ...

    def is_pending(self, first: int, last: int, since: float) -> bool: ...

    def unstored(self) -> Iterable[EventRecord]: ...

    def raise_for_unstored(self, first: int, last: int) -> None: ...

    def forfeit(self, is_forfeit: Callable[[EventRecord], bool]) -> bool:
        """Drop the events that our rights no longer allow. Return whether there were any."""


@dataclass
class RetainedSnapshot:
    """The retained events that a subscription starts with."""

    events: list[Event] = field(default_factory=list)
    # By a publisher's incarnation and a subject: the seq up to which live events are outdated.
    superseded: dict[tuple[Id, bytes], dict[str, int]] = field(default_factory=dict)


StoreRetained = Callable[[Sequence[tuple[str, bytes]]], Awaitable[None]]
ReadRetained = Callable[[Selector], Awaitable[RetainedSnapshot]]
