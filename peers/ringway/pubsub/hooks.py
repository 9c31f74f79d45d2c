"""The hooks through which streams, mailboxes and retained events, above pub/sub, plug into it."""

from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from ringway.content import Selector
from ringway.pubsub.events import Event, Missed
from ringway.pubsub.log import EventRecord, RecordBatch
from ringway.pubsub.protocol import Origin, Published, RetainedPlace
from ringway.pubsub.seqs import SeqSet
from ringway_overlay.errors import BadInput, Denied, Error, Unavailable

MAX_ID_LENGTH = 256  # characters
MAX_DELAY = 366 * 86_400  # seconds


class NotStored(BadInput):
    """No stream or mailbox takes an event that was published with `wait="stored"`."""


class WaivedLoss(Unavailable):
    """Events that were waited for as "live" were dropped, so that later ones could go out."""


class StorageOptions(NamedTuple):
    """What a publisher says of an event to streams and mailboxes alone."""

    id: str | None = None
    delay: float = 0.0

    @classmethod
    def of(cls, id: object, delay: object) -> "StorageOptions":
        if id is not None and not (isinstance(id, str) and 0 < len(id) <= MAX_ID_LENGTH):
            found = f"{len(id):,} characters" if isinstance(id, str) else type(id).__name__
            raise BadInput(f"an event's id is text of 1 to {MAX_ID_LENGTH} characters, not {found}")
        if id and not id.isascii() and id.encode(errors="replace").decode() != id:
            raise BadInput(f"an event's id is valid Unicode, not {id!r}")
        return cls(id and str.__str__(id), check_delay(delay))


def check_delay(delay: object) -> float:
    if isinstance(delay, bool) or not isinstance(delay, int | float):
        raise BadInput(f"a delay is a number of seconds, not {type(delay).__name__}")
    if not 0 <= delay <= MAX_DELAY:
        raise BadInput(f"a delay is from 0 seconds to a year, not {delay!r}")
    return float(delay)


@dataclass
class StoredCounts:
    """What one stream or mailbox has done with a publisher's events."""

    is_stream: bool
    stored: int = 0
    repeated: int = 0  # passed over for their id. One whose answer was lost may count as stored


OnSettled = Callable[[bool], object]  # True if all are stored. False leaves that to be looked into


class DurableSink(Protocol):
    """Stores published events in the streams and mailboxes that want them.

    The publisher offers the sink every event. A flush then asks about the seqs from `first` to
    `last`.
    """

    on_change: Callable[[], None]
    on_untaken: Callable[[Sequence[EventRecord]], None]  # no stream or mailbox wants them
    on_loss: Callable[[Sequence[EventRecord], Error], None]  # some wanted them, and never gets them
    on_discard: Callable[[int, str], None]  # with how many events, and why
    waived: SeqSet  # the events that were waited for as "live"
    is_backed_up: bool  # if False, no event has to wait for the sink

    @property
    def counts(self) -> list[StoredCounts]:
        """For each stream and mailbox that has taken an event."""

    @property
    def is_waived(self) -> bool:
        """Whether the program has said of every unstored event that it will not wait for it."""

    @property
    def is_progressing(self) -> bool:
        """Whether some unstored event has met no trouble so far."""

    def on_advertised(self, selector: Selector) -> None: ...

    def on_withdrawn(self) -> None: ...

    def must_wait(self, subject: str, attributes: dict[str, Any], since: float) -> bool:
        """Whether an event must still wait for room, having waited `since` a time."""

    def make_way(self, subject: str, attributes: dict[str, Any]) -> bool:
        """In place of `must_wait`, for an event that is waited for as "live": whether it may go."""

    def annotate(self, seq: int, options: StorageOptions) -> None:
        """For an event that has yet to be offered."""

    def offer(self, batch: RecordBatch) -> None: ...

    def skip(self, through: int) -> None:
        """The seqs up to this one are used up, with no event."""

    def is_pending(self, first: int, last: int, since: float) -> bool:
        """The events may have yet to be offered."""

    def when_settled(self, first: int, last: int, on_settled: OnSettled) -> None:
        """Call back once they are not pending, or the peer closes."""

    def unstored(self) -> Iterable[EventRecord]: ...

    def raise_for_unstored(self, first: int, last: int) -> None: ...

    def forfeit(self, is_forfeit: Callable[[EventRecord], bool]) -> None:
        """Drop the events that our rights no longer allow, as a loss."""


class RetainDenied(Denied):
    """One event may not replace its subject's retained event. None of its batch was stored."""

    index = 0  # in the batch


StoreRetained = Callable[[Sequence[bytes]], Awaitable[list[RetainedPlace]]]


class EventQueue(Protocol):
    """A subscription's unread events."""

    async def wait_for_room(self, timeout: float) -> bool: ...

    def add(self, items: Sequence[Event | Missed], size: int = 0) -> None: ...


class LiveEvents(Protocol):
    """The receiving end of a subscription."""

    @property
    def queue(self) -> EventQueue: ...

    @property
    def is_held_up(self) -> bool:
        """Whether publishers are waiting for the program to read, or just were."""

    def is_on_its_way(self, origin: Origin, seq: int) -> bool:
        """Whether a publisher that has yet to get so far is still sending."""


class RetainedFollower(Protocol):
    """Keeps one subscription in step with the retained events, whatever comes live."""

    async def start(self) -> list[Event]:
        """The events that the subscription starts with. It follows the later ones until `close`."""

    def close(self) -> None: ...

    def lacks_predecessor(self, event: Published) -> bool: ...

    async def fetch_predecessor(self, event: Published) -> bool:
        """Try briefly to queue what was retained before a live event. False means: try again."""

    def admit(self, origin: Origin, event: Published) -> bool:
        """Whether a live event is next on its subject. If so, the caller must queue it."""


FollowRetained = Callable[[Selector, LiveEvents], RetainedFollower]
