"""A subscription, as whoever sends to it knows it."""

import math
from dataclasses import dataclass, field
from typing import Self

from ringway.content import Selector
from ringway.directory import LeaseKey
from ringway.pubsub.protocol import Accept, Interest, Join
from ringway_overlay.access import GrantId
from ringway_overlay.limits import MemoryCharge
from ringway_overlay.link import Contact
from ringway_overlay.tasks import Signal


@dataclass(eq=False, slots=True)
class Recipient:
    """It is served from the seq `after`, and only the subscriber knows if that is early enough.

    If it was entered before `last_unsent`, it is owed more, which only the publisher's log has.
    """

    subscriber: Contact
    number: int
    selector: Selector
    after: int
    last_unsent: float  # the time of the last event that it is not being sent
    confirmed: bool = False  # it has answered that question
    # A host that may be made a relay. Only one member of a tree carries it, so it relays only once.
    host: Contact | None = None
    # The rest is the publisher's alone.
    earliest: int = 0  # whenever it was entered, it is owed no event up to this seq
    last_dropped: int = 0  # the seq
    unreported: int | None = 0  # dropped events that no flush has reported; None for "some"
    cause: str = "was too slow"  # of that
    releases: int = 0  # how often a relay has given it back
    vague_answers: int = 0  # that came too slowly to tell when it began
    charge: MemoryCharge | None = None  # a client's
    admitted: float = -math.inf
    answered: Signal = field(default_factory=Signal)

    @classmethod
    def joining(cls, join: Join, now: float) -> Self:
        selector, last_unsent = join.interest.selector(), now - (join.quiet or 0)
        confirmed = join.quiet is None
        subscriber = join.subscriber.through(join.subscriber.via)
        host = join.host and join.host.plain()
        return cls(subscriber, join.number, selector, join.after, last_unsent, confirmed, host)

    @property
    def tenant(self) -> GrantId | None:
        return self.charge.tenant if self.charge else None

    @property
    def key(self) -> LeaseKey:
        return self.subscriber.id, self.number

    def advance(self, seq: int) -> None:
        """It lacks nothing up to this seq, so its next outlet can start there."""
        self.after = max(self.after, seq)

    def is_served_early_enough(self, accept: Accept, offered: float) -> bool:
        """The subscriber read its clock after we read ours, so this errs on the early side."""
        return (math.inf if accept.age is None else offered - accept.age) > self.last_unsent

    def as_join(self, now: float, host: Contact | None) -> Join:
        """Time in transit makes that last event seem later, which errs on the safe side."""
        quiet = None if self.confirmed else now - self.last_unsent
        interest = Interest.of(self.selector)
        return Join(self.subscriber, self.number, interest, self.after, quiet, host)
