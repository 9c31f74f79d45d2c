"""Advertisements: those that a program makes, and those that `peer.publish` makes for it."""

from collections.abc import Iterable
from types import TracebackType
from typing import Self

from ringway.content import Pattern, Selector
from ringway.pubsub.events import Attributes, Data
from ringway.pubsub.offering import Offering
from ringway.pubsub.publisher import Publisher
from ringway_overlay.errors import BadInput

_MAX_NAMED = 16  # advertisements that name a first token; after these, one covers everything


class Advertisement:
    """A promise to publish only events that match. Leaving its `async with` flushes."""

    def __init__(self, publisher: Publisher, selector: Selector) -> None:
        self._publisher = publisher
        self._selector = selector
        self._offering: Offering | None = None

    async def __aenter__(self) -> Self:
        if self._offering:
            raise BadInput("this advertisement is already entered")
        offering = self._publisher.advertise(self._selector)
        try:
            await offering.lease.wait_until_stored()
        except BaseException:
            self._publisher.withdraw(offering)
            raise
        self._offering = offering
        return self

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        offering, self._offering = self._offering, None
        assert offering, "entered before"
        try:
            if error is None:
                await self._publisher.flush()
        finally:
            self._publisher.withdraw(offering)

    async def publish(
        self, subject: str, attributes: Attributes | None = None, data: Data = b""
    ) -> None:
        if not self._offering:
            raise BadInput("an advertisement can publish only inside its `async with` block")
        checked = self._publisher.check(subject, attributes)
        if not self._selector.matches(subject, checked):
            raise BadInput(f"this event on {subject} is outside the advertisement {self._selector}")
        await self._publisher.publish(self._offering, subject, checked, data)

    async def publish_many(self, events: Iterable[tuple[str, Attributes | None, Data]]) -> None:
        """Publish in order. If one event is refused, those before it have been published."""
        for subject, attributes, data in events:
            await self.publish(subject, attributes, data)


class Automatic:
    """Advertises as widely as a subject's first token, within the peer's rights."""

    def __init__(self, publisher: Publisher) -> None:
        self._publisher = publisher
        self._offerings: list[Offering] = []
        self._latest: Offering | None = None  # stored, and likely to cover the next event too

    async def publish(self, subject: str, attributes: Attributes | None, data: Data) -> None:
        checked = self._publisher.check(subject, attributes)
        offering = self._latest
        if not (offering and offering.selector.pattern.matches(subject)):
            offering = self._covering(subject)
            await offering.lease.wait_until_stored()
            self._latest = offering
        await self._publisher.publish(offering, subject, checked, data)

    def _covering(self, subject: str) -> Offering:
        for offering in self._offerings:
            if offering.selector.pattern.matches(subject):
                return offering
        head, dot, _ = subject.partition(".")
        wide = ">" if len(self._offerings) >= _MAX_NAMED else f"{head}.>" if dot else head
        pattern = self._publisher.permission.narrow(Pattern.parse(wide), subject)
        self._offerings.append(self._publisher.advertise(Selector.parse(pattern.text)))
        return self._offerings[-1]
