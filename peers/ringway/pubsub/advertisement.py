"""Advertisements: those that a program makes, and those that `peer.publish` makes for it."""

from types import TracebackType
from typing import Any, Self, get_args

from ringway.content import Pattern, Selector
from ringway.pubsub.batching import Events, publish_all
from ringway.pubsub.completion import Wait
from ringway.pubsub.events import Attributes, Data
from ringway.pubsub.offering import Offering
from ringway.pubsub.patience import BY_CHOICE, PATIENCE, Slow
from ringway.pubsub.publisher import Covering, Publisher
from ringway.service import is_ordinary
from ringway_overlay.errors import BadInput

_MAX_NAMED = 16  # advertisements that name a first token; after these, one covers everything


class Advertisement:
    """A promise to publish only events that match. Leaving its `async with` flushes."""

    def __init__(self, publisher: Publisher, selector: Selector, slow: Slow) -> None:
        if slow not in get_args(Slow):
            raise BadInput(f"slow is 'wait', 'skip' or None, not {slow!r}")
        self._publisher = publisher
        self._selector = selector
        self._patience = BY_CHOICE[slow]
        self._offering: Offering | None = None

    async def __aenter__(self) -> Self:
        if self._offering:
            raise BadInput("this advertisement is already entered")
        offering = self._publisher.advertise(self._selector, self._patience)
        try:
            await offering.wait_until_stored()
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
            if isinstance(error, SystemExit | None):
                await self._publisher.flush()
            elif is_ordinary(error):
                await self._publisher.flush_briefly()
        finally:
            self._publisher.withdraw(offering)

    async def publish(
        self,
        subject: str,
        attributes: Attributes | None = None,
        data: Data = b"",
        *,
        wait: Wait = "buffered",
        retain: bool = False,
    ) -> None:
        if wait == "buffered" and not retain:
            offering, checked = self._cover(subject, attributes)
            await self._publisher.publish(offering, subject, checked, data)
        else:
            await self.publish_many([(subject, attributes, data)], wait=wait, retain=retain)

    async def publish_many(
        self, events: Events, *, wait: Wait = "buffered", retain: bool = False
    ) -> None:
        """Publish in order. If one event is refused, those before it have been published."""
        await publish_all(self._publisher, self._cover, events, wait, retain)

    def _cover(
        self, subject: str, attributes: Attributes | None
    ) -> tuple[Offering, dict[str, Any]]:
        if not self._offering:
            raise BadInput("an advertisement can publish only inside its `async with` block")
        checked = self._publisher.check(subject, attributes)
        if not self._selector.matches(subject, checked):
            raise BadInput(f"this event on {subject} is outside the advertisement {self._selector}")
        return self._offering, checked


class Automatic:
    """Advertises as widely as a subject's first token, within the peer's rights."""

    def __init__(self, publisher: Publisher) -> None:
        self._publisher = publisher
        self._offerings: list[Offering] = []
        self._latest: Offering | None = None  # likely to cover the next event too

    async def publish(self, subject: str, attributes: Attributes | None, data: Data) -> None:
        offering, checked = self._cover(subject, attributes)
        await self._publisher.publish(offering, subject, checked, data)

    async def publish_many(self, events: Events, wait: Wait, retain: bool) -> None:
        await publish_all(self._publisher, self._cover, events, wait, retain)

    def _cover(
        self, subject: str, attributes: Attributes | None
    ) -> tuple[Offering, dict[str, Any]]:
        checked, offering = self._publisher.check(subject, attributes), self._latest
        if not offering or offering.refusal or not offering.selector.pattern.matches(subject):
            offering = self._latest = self._covering(subject)
        return offering, checked

    def _covering(self, subject: str) -> Offering:
        # A renewal closes those that it does not allow.
        self._offerings = [each for each in self._offerings if not each.lease.is_closed]
        for offering in self._offerings:
            if offering.selector.pattern.matches(subject):
                return offering
        head, dot, _ = subject.partition(".")
        wide = ">" if len(self._offerings) >= _MAX_NAMED else f"{head}.>" if dot else head
        pattern = self._publisher.permission.narrow(Pattern.parse(wide), subject)
        self._offerings.append(self._publisher.advertise(Selector.parse(pattern.text), PATIENCE))
        return self._offerings[-1]


def cover_of(source: Advertisement | Automatic) -> Covering:
    """How it checks an event and finds its offering, for a publisher in another thread."""
    return source._cover
