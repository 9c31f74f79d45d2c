"""An advertisement, as its publisher keeps it."""

import math
from dataclasses import dataclass

from ringway.content import Selector
from ringway.directory import Lease
from ringway.pubsub.log import Record
from ringway_overlay.errors import Error


@dataclass(eq=False)
class Offering:
    selector: Selector
    lease: Lease
    known_until: float  # all subscriptions from before this time have been found
    first_seq: int | None = None  # of the events published under it
    last_published: float = -math.inf
    refusal: Error | None = None  # by the directory, in the last round
    withdrawn: bool = False  # its lease lasts for as long as its events need it

    @property
    def in_doubt(self) -> bool:
        """Whether its events may be owed to a subscription that has not been found yet."""
        return self.last_published >= self.known_until and not self.lease.settled

    def note(self, record: Record) -> None:
        self.first_seq = self.first_seq or record.seq
        self.last_published = record.time
