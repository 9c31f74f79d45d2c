"""What pub/sub asks of the services that keep events: mailboxes, and retained events."""

from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from ringway.content import Selector
from ringway.pubsub.events import Event
from ringway.pubsub.log import EventRecord, RecordBatch
from ringway_overlay.identity import Id


class DurableSink(Protocol):
    """It is offered every event, and says how far it has got with those from `first` to `last`."""

    on_change: list[Callable[[], None]]
    on_discard: list[Callable[[int, str], None]]  # with how many events, and why
    is_backed_up: bool  # or else no event need wait

    @property
    def stored(self) -> list[int]:
        """How many events each mailbox has taken, of those that took any."""

    def must_wait(self, subject: str, attributes: dict[str, Any], since: float) -> bool: ...

    def offer(self, run: RecordBatch) -> None: ...

    def is_pending(self, first: int, last: int, since: float) -> bool: ...

    def unstored(self) -> Iterable[EventRecord]: ...

    def raise_for_unstored(self, first: int, last: int) -> None: ...

    def forfeit(self, is_forfeit: Callable[[EventRecord], bool]) -> bool: ...


@dataclass
class RetainedSnapshot:
    """The retained events that a subscription starts with."""

    events: list[Event] = field(default_factory=list)
    # By a publisher's run and a subject: the seq up to which live events are no news.
    superseded: dict[tuple[Id, bytes], dict[str, int]] = field(default_factory=dict)


StoreRetained = Callable[[Sequence[tuple[str, bytes]]], Awaitable[None]]
ReadRetained = Callable[[Selector], Awaitable[RetainedSnapshot]]
