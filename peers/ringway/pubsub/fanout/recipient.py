"""A subscription, as the publisher or the relay that sends to it knows it."""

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
    """A subscription that is served from the seq `after`.

    Only the subscriber knows whether that is early enough. If the subscription was entered before
    `last_unsent`, it is owed earlier events too, which only the publisher's log has. The recipient
    is confirmed once the subscriber's `Accept` has settled that.
    """

    subscriber: Contact
    number: int
    selector: Selector
    after: int
    last_unsent: float  # the time of the last event that it is not being sent
    confirmed: bool = False
    # A host that may be made a relay. Only one recipient in a tree carries each host.
    host: Contact | None = None
    # Only the publisher uses the remaining fields.
    earliest: int = 0  # whenever it was entered, it is owed no event up to this seq
    last_dropped: int = 0  # the seq of the last event that was dropped from its backlog
    unreported: int | None = 0  # dropped events that no flush has reported; None for "some"
    cause: str = "was too slow"  # why those events were dropped
    releases: int = 0  # how often a relay has given it back
    imprecise_accepts: int = 0  # replies that came too slowly to tell when it began
    charge: MemoryCharge | None = None  # to a client's tenant
    admitted: float = -math.inf
    replied: Signal = field(default_factory=Signal)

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
        """The recipient lacks nothing up to `seq`, so its next downstream can start there."""
        self.after = max(self.after, seq)

    def is_served_early_enough(self, accept: Accept, offered: float) -> bool:
        """The subscriber read its clock after we read ours, so its start is never put too late."""
        return (math.inf if accept.age is None else offered - accept.age) > self.last_unsent

    def as_join(self, now: float, host: Contact | None) -> Join:
        """Time in transit makes `last_unsent` seem later to the relay, which is the safe side."""
        quiet = None if self.confirmed else now - self.last_unsent
        interest = Interest.of(self.selector)
        return Join(self.subscriber, self.number, interest, self.after, quiet, host)
