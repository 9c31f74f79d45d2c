"""Publishing, subscriptions, streams and mailboxes."""

import asyncio
from collections.abc import Iterable

import ringway
from ringway.asyncio.base import LAP, Block, Receiving, TimeSliced, awaited
from ringway.bridge.asyncio_loop import wait_on
from ringway.bridge.handles import BaseAdvertisement, BaseMailbox, BaseStream, BaseSubscription
from ringway.bridge.mailbox import HeldLetter
from ringway.bridge.mirror import described_by
from ringway.bridge.publishing import ThreadPublisher
from ringway.pubsub import Event, Wait
from ringway.pubsub.events import Attributes, Data
from ringway.pubsub.hooks import StorageOptions
from ringway.pubsub.publish.batch import Events, options_for
from ringway.pubsub.publish.publisher import EventCheck
from ringway.pubsub.validation import MAX_EVENTS
from ringway.streams.mailbox.mailbox import check_most


class Publishing(TimeSliced):
    _outgoing: ThreadPublisher
    _cover: EventCheck

    @described_by(ringway.Peer.publish)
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
        self._uses += 1
        if not self._uses % LAP:
            await self._yield_if_due()
        options = None if id is None and delay == 0 else StorageOptions.of(id, delay)
        is_plain = wait == "buffered" and not retain
        if not (is_plain and self._outgoing.offer(self._cover, subject, attributes, data, options)):
            event = subject, attributes, data
            await wait_on(self._outgoing.publish(self._cover, event, wait, retain, options))

    @described_by(ringway.Peer.publish_many)
    async def publish_many(
        self,
        events: Events,
        *,
        wait: Wait = "buffered",
        retain: bool = False,
        ids: Iterable[str | None] | None = None,
        delay: float = 0,
    ) -> None:
        await asyncio.sleep(0)
        options = options_for(events, ids, delay)
        await wait_on(self._outgoing.publish_many(self._cover, events, wait, retain, options))


class Advertisement(Publishing, Block[ringway.Advertisement], BaseAdvertisement):
    __doc__ = ringway.Advertisement.__doc__


class Subscription(Block[ringway.Subscription], BaseSubscription, Receiving[Event]):
    __doc__ = ringway.Subscription.__doc__

    @described_by(ringway.Subscription.receive)
    async def receive(self) -> Event:
        return await self._receive()

    @described_by(ringway.Subscription.receive_many)
    async def receive_many(self) -> list[Event]:
        return await self._receive_many(None)


class Stream(Block[ringway.Stream], BaseStream, Receiving[ringway.StreamEvent]):
    __doc__ = ringway.Stream.__doc__

    status = awaited(ringway.Stream.status)

    @described_by(ringway.Stream.receive)
    async def receive(self) -> ringway.StreamEvent:
        return await self._receive()

    @described_by(ringway.Stream.receive_many)
    async def receive_many(self) -> list[ringway.StreamEvent]:
        return await self._receive_many(None)


class Letter(HeldLetter, frozen=True):
    __doc__ = ringway.Letter.__doc__

    @described_by(ringway.Letter.ack)
    async def ack(self) -> None:
        if not self._reader.offer_ack(self._place):
            await wait_on(self._reader.ack(self._place))

    @described_by(ringway.Letter.retry)
    async def retry(self, after: float = 0, reason: str | None = None) -> None:
        await wait_on(self._reader.retry(self._place, after, reason))

    @described_by(ringway.Letter.release)
    async def release(self) -> None:
        await wait_on(self._reader.release(self._place))

    @described_by(ringway.Letter.extend)
    async def extend(self) -> None:
        await wait_on(self._reader.extend(self._place))


class Mailbox(Block[ringway.Mailbox], BaseMailbox[Letter], Receiving[Letter]):
    __doc__ = ringway.Mailbox.__doc__
    _letter = Letter

    flush = awaited(ringway.Mailbox.flush)
    status = awaited(ringway.Mailbox.status)
    peek = awaited(ringway.Mailbox.peek)
    requeue = awaited(ringway.Mailbox.requeue)
    purge = awaited(ringway.Mailbox.purge)

    @described_by(ringway.Mailbox.receive)
    async def receive(self) -> Letter:
        return await self._receive()

    @described_by(ringway.Mailbox.receive_many)
    async def receive_many(self, most: int = MAX_EVENTS) -> list[Letter]:
        return await self._receive_many(check_most(most))
