"""What the users of one mailbox did and saw."""

import math
from dataclasses import dataclass, field

from ringway.content import Selector
from ringway.mailbox import Letter
from ringway.testing.moments import NEVER, Moment, Span


@dataclass(eq=False, kw_only=True)
class Arrival(Span):
    """From when a reader began to wait, until it had the letter."""

    letter: Letter
    is_dead: bool
    is_retried: bool = False
    is_acknowledged: bool = False
    flushed: float = math.inf  # when its acknowledgement was


@dataclass
class Box:
    name: str
    selector: Selector
    called: Moment
    created: Moment = NEVER
    readings: list[Span] = field(default_factory=list)  # of its queue
    arrivals: list[Arrival] = field(default_factory=list)
    backlog: int | None = None  # as `status` last gave it

    @property
    def has_one_reader(self) -> bool:
        """At a time."""
        readings = self.readings
        return not any(map(Span.overlaps, readings, readings[1:]))
