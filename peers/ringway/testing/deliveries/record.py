"""What publishers and subscribers did and saw."""

import math
from collections.abc import Mapping
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from typing import Any, Protocol

from ringway.content import Selector
from ringway.pubsub import Event, Missed
from ringway.testing.moments import NEVER, Moment, Outage, Span
from ringway_overlay.identity import Id

SERIAL_SIZE = 8  # an event's data starts with a number of ours, so that `seq` need not be trusted


class Inlet(Protocol):
    async def receive(self) -> Event: ...


class Outlet(Protocol):
    async def publish(self, subject: str, attributes: Mapping[str, Any], data: bytes) -> None: ...


class Party(Outlet, Protocol):
    """A `Peer`, or whatever else is held to the same promise."""

    @property
    def id(self) -> Id: ...

    def subscribe(self, pattern: str, where: str | None) -> AbstractAsyncContextManager[Inlet]: ...

    async def flush(self) -> None: ...


@dataclass(eq=False)
class Publication:
    publisher: Party
    subject: str
    attributes: dict[str, Any]
    data: bytes
    began: Moment
    returned: Moment = NEVER
    flushed: float = math.inf  # when the first `flush` that covers it returned

    def arrived_as(self, event: Event) -> bool:
        sent = self.publisher.id, self.subject, self.attributes, self.data
        return sent == (event.publisher, event.subject, event.attributes, event.data)


@dataclass
class Reading:
    subscriber: Party
    selector: Selector
    called: Moment
    entered: Moment = NEVER
    arrivals: list[tuple[float, Event | Missed]] = field(default_factory=list)


@dataclass
class Record:
    publications: dict[bytes, Publication] = field(default_factory=dict)  # by serial
    readings: list[Reading] = field(default_factory=list)
    crashes: dict[Party, float] = field(default_factory=dict)
    departures: dict[Party, float] = field(default_factory=dict)
    outages: list[Outage] = field(default_factory=list)
    disturbances: list[Span] = field(default_factory=list)
