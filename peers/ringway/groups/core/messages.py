"""What members send to each other, and what the hosts tell them.

A member's **rank** is its place in a view, from 0 for the oldest. A **vector** has a count of casts
for each rank. A member's **token** is drawn anew each time that it joins.
"""

from typing import Annotated, Literal

from msgspec import Meta

from ringway_overlay.codec import Message
from ringway_overlay.link.contact import Contact

MAX_MEMBERS = 100
TOKEN_SIZE = 8

Order = Literal["fifo", "causal", "total"]
Count = Annotated[int, Meta(ge=0, le=2**62)]
Rank = Annotated[int, Meta(ge=0, lt=MAX_MEMBERS)]
Vector = Annotated[list[Count], Meta(max_length=MAX_MEMBERS)]
Token = Annotated[bytes, Meta(min_length=TOKEN_SIZE, max_length=TOKEN_SIZE)]

VALUE_OVERHEAD = 128  # bytes that a value counts besides its own: about what Python spends on it


def weight_of(values: list[bytes]) -> int:
    return sum(map(len, values)) + VALUE_OVERHEAD * len(values)


class Marker(Message, frozen=True):
    """Its sender has recorded its state for this snapshot."""

    view: Count
    initiator: Rank
    number: Count


class Cast(Message, frozen=True, tag=0):
    """One multicast. It has all the values that its sender had waiting for the same order."""

    view: Count
    sender: Rank
    number: Count  # from 1 in each view
    order: Order
    clock: Vector  # what its sender had delivered. It is empty in FIFO order
    values: list[bytes]
    turns: list[Rank]  # from the sequencer: whose casts come next in the total order
    stable: Count  # so many of its sender's casts have been delivered by every member
    marker: Marker | None = None

    @property
    def weight(self) -> int:
        return weight_of(self.values) + VALUE_OVERHEAD


class Ack(Message, frozen=True, tag=1):
    view: Count
    delivered: Count  # of the receiver's casts


class Want(Message, frozen=True, tag=2):
    """During a flush, it asks a survivor to pass on casts of a member that has been removed."""

    view: Count
    sender: Rank
    after: Count
    through: Count


class Stable(Message, frozen=True, tag=3):
    """As a cast's `stable`, for a safe group, in which that cannot wait for the next cast."""

    view: Count
    stable: Count


MemberMessage = Cast | Ack | Want | Stable


class Terms(Message, frozen=True):
    """What a group's first member has fixed, and every later one must ask for too."""

    tag: Annotated[str, Meta(max_length=64)] = ""  # it means nothing to the group
    safe: bool = False


class Seat(Message, frozen=True):
    token: Token
    contact: Contact
    name: str  # that its ticket gives it
    has_state: bool
    since: Count = 0  # its first view


class Flush(Message, frozen=True):
    """How the present view is to end, once every survivor has said what it holds."""

    cut: Vector
    holders: list[Rank]  # for each sender, a survivor that has all its casts up to the cut


class Roster(Message, frozen=True):
    """All that the hosts have agreed about a group."""

    version: Count = 0
    terms: Terms = Terms()
    view: Count = 0
    members: tuple[Seat, ...] = ()
    last_cut: Vector | None = None  # at which the view before this one ended
    is_changing: bool = False
    removed: tuple[Token, ...] = ()  # members that will not be in the next view
    joining: tuple[Seat, ...] = ()
    flush: Flush | None = None
    accused: tuple[Token, ...] = ()  # members that have yet to answer a suspicion

    @property
    def survivors(self) -> list[Seat]:
        return [seat for seat in self.members if seat.token not in self.removed]

    @property
    def seats(self) -> list[Seat]:
        return [*self.survivors, *self.joining]

    @property
    def donor(self) -> Seat | None:
        """The member that gives its state to those for which this view is the first."""
        return next((s for s in self.members if s.has_state and s.since < self.view), None)
