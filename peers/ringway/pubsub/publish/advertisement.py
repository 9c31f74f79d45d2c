"""Advertisements: explicit ones that a program enters, and implicit ones for `peer.publish`."""

from collections.abc import Iterable
from types import TracebackType
from typing import Any, Self, get_args

from trio.lowlevel import checkpoint_if_cancelled

from ringway.content import Pattern, Selector
from ringway.pubsub.events import Attributes, Data
from ringway.pubsub.fanout.backpressure import SLOW_TIMEOUT, TIMEOUT_BY_POLICY, Slow
from ringway.pubsub.publish.batch import Events, Options, options_for, publish_all
from ringway.pubsub.publish.flush import Wait
from ringway.pubsub.publish.leases import AdvertisementLease
from ringway.pubsub.publish.publisher import EventCheck, Publisher
from ringway.service import is_ordinary
from ringway_overlay.errors import BadInput

_MAX_IMPLICIT = 16  # advertisements that name a first token; after these, one covers everything


class Advertisement:
    """A promise to publish only events that match. Leaving its `async with` flushes."""

    def __init__(self, publisher: Publisher, selector: Selector, slow: Slow) -> None:
        if slow not in get_args(Slow):
            raise BadInput(f"slow is 'wait', 'skip' or None, not {slow!r}")
        self._publisher = publisher
        self._selector = selector
        self._slow_timeout = TIMEOUT_BY_POLICY[slow]
        self._ad: AdvertisementLease | None = None

    async def __aenter__(self) -> Self:
        if self._ad:
            raise BadInput("this advertisement is already entered")
        ad = self._publisher.advertise(self._selector, self._slow_timeout)
        try:
            await ad.wait_until_stored()
        except BaseException:
            self._publisher.withdraw(ad)
            raise
        self._ad = ad
        return self

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        ad, self._ad = self._ad, None
        assert ad, "entered before"
        try:
            if isinstance(error, SystemExit | None):
                await self._publisher.flush_on_leaving()
            elif is_ordinary(error):
                await self._publisher.flush_briefly()
        finally:
            self._publisher.withdraw(ad)

    async def publish(
        self,
        subject: str,
        attributes: Attributes | None = None,
        data: Data = b"",
        *,
        wait: Wait = "buffered",
        retain: bool = False,
        id: str | None = None,
        delay: float = 0,
    ) -> None:
        if wait == "buffered" and not retain and id is None and delay == 0:
            await checkpoint_if_cancelled()
            if not self._publisher.publish_nowait(self._ad, subject, attributes, data):
                ad, checked = self._check(subject, attributes)
                await self._publisher.publish(ad, subject, checked, data)
        else:
            event, ids = (subject, attributes, data), None if id is None else [id]
            await self.publish_many([event], wait=wait, retain=retain, ids=ids, delay=delay)

    async def publish_many(
        self,
        events: Events,
        *,
        wait: Wait = "buffered",
        retain: bool = False,
        ids: Iterable[str | None] | None = None,
        delay: float = 0,
    ) -> None:
        """Publish in order. If an event is refused, the events before it have been published."""
        options = options_for(events, ids, delay)
        await publish_all(self._publisher, self._check, events, wait, retain, options)

    def _check(
        self, subject: str, attributes: Attributes | None
    ) -> tuple[AdvertisementLease, dict[str, Any]]:
        if not self._ad:
            raise BadInput("an advertisement can publish only inside its `async with` block")
        checked = self._publisher.check(subject, attributes)
        if not self._selector.matches(subject, checked):
            raise BadInput(f"this event on {subject} is outside the advertisement {self._selector}")
        return self._ad, checked


class ImplicitAdvertisements:
    """Makes the advertisements that `peer.publish` needs.

    Each covers all subjects with one first token, as far as the peer's rights allow.
    """

    def __init__(self, publisher: Publisher) -> None:
        self._publisher = publisher
        self._ads: list[AdvertisementLease] = []
        self._latest: AdvertisementLease | None = None  # likely to cover the next event too

    async def publish(self, subject: str, attributes: Attributes | None, data: Data) -> None:
        await checkpoint_if_cancelled()
        if not self._publisher.publish_nowait(self._latest, subject, attributes, data):
            ad, checked = self._check(subject, attributes)
            await self._publisher.publish(ad, subject, checked, data)

    async def publish_many(
        self, events: Events, wait: Wait, retain: bool, options: Options | None = None
    ) -> None:
        await publish_all(self._publisher, self._check, events, wait, retain, options)

    def _check(
        self, subject: str, attributes: Attributes | None
    ) -> tuple[AdvertisementLease, dict[str, Any]]:
        checked, ad = self._publisher.check(subject, attributes), self._latest
        if not ad or ad.refusal or not ad.selector.pattern.matches(subject):
            ad = self._latest = self._find_or_add(subject)
        return ad, checked

    def _find_or_add(self, subject: str) -> AdvertisementLease:
        # A renewed capability closes the leases that it does not allow.
        self._ads = [each for each in self._ads if not each.lease.is_closed]
        for ad in self._ads:
            if ad.selector.pattern.matches(subject):
                return ad
        head, dot, _ = subject.partition(".")
        wide = ">" if len(self._ads) >= _MAX_IMPLICIT else f"{head}.>" if dot else head
        pattern = self._publisher.permission.narrow(Pattern.parse(wide), subject)
        self._ads.append(self._publisher.advertise(Selector.parse(pattern.text), SLOW_TIMEOUT))
        return self._ads[-1]


def cover_of(source: Advertisement | ImplicitAdvertisements) -> EventCheck:
    """The check that events of `source` must pass, for a program in another thread."""
    return source._check
