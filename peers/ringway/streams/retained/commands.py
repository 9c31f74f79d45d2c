"""The commands and the questions of the retained events' group. They travel as MessagePack."""

from typing import Annotated

from msgspec import Meta

from ringway.permissions import Limiting
from ringway.pubsub.protocol import Interest, RetainedPlace
from ringway.pubsub.validation import MAX_EVENTS
from ringway.raft import GroupSpec, Natural
from ringway.streams.commands import Attestation, Import, NewEvent, ReadPiece, Upload
from ringway.streams.definition import Name
from ringway.streams.events import EventBatch
from ringway_overlay.codec import Message

RETAINED = GroupSpec("retained", voters=3)


class Retain(Message, frozen=True, tag=30):
    events: Annotated[list[NewEvent], Meta(min_length=1, max_length=MAX_EVENTS)]
    attestation: Attestation | None = None
    limiting: Limiting = ()  # the leader puts in the caller's scopes, here and below


class Retained(Message, frozen=True, tag=31):
    """All of the events, or none."""

    places: list[RetainedPlace]
    forbidden: int | None = None  # the first that would replace one outside the caller's scopes


class RetainedSearch(Message, frozen=True):
    interest: Interest
    limiting: Limiting


class Clear(RetainedSearch, frozen=True, tag=32):
    start: Name | None  # a subject


class Cleared(Message, frozen=True, tag=33):
    count: int
    next: str | None  # the subject to go on from, if there may be more


class ListRetained(RetainedSearch, frozen=True, tag=34):
    start: Name | None


class ReadRetainedChanges(RetainedSearch, frozen=True, tag=35):
    after: Natural
    through: Natural


class RetainedEvent(Message, frozen=True, gc=False):
    subject: str
    previous: int  # as in its `RetainedPlace`
    batch: EventBatch  # of one event
    replaces: bool  # an event at that position. In a page of changes, one that is no longer kept

    @property
    def position(self) -> int:
        return self.batch.positions[0]


class RetainedPage(Message, frozen=True, tag=36):
    events: list[RetainedEvent]
    last: int  # the latest position of any event
    next_subject: str | None = None  # of a listing, if there may be more
    through: int = 0  # of changes: there is no other up to here
    trimmed: int = 0  # and none that may match has been dropped, after here


class AwaitRetained(Message, frozen=True, tag=37):
    """Answered with the latest position, once an event after this one may match the pattern."""

    pattern: Name
    after: Natural


RetainedCommand = Retain | Clear | Upload | Import
RetainedQuestion = ListRetained | ReadRetainedChanges | AwaitRetained | ReadPiece
