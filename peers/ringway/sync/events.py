"""Publishing, subscriptions, streams and mailboxes."""

from collections.abc import Iterable

import ringway
from ringway.bridge.handles import BaseAdvertisement, BaseMailbox, BaseStream, BaseSubscription
from ringway.bridge.mailbox import HeldLetter
from ringway.bridge.mirror import described_by, without_async
from ringway.bridge.publishing import ThreadPublisher
from ringway.bridge.steps import block_on
from ringway.pubsub import Event, Wait
from ringway.pubsub.events import Attributes, Data
from ringway.pubsub.hooks import StorageOptions
from ringway.pubsub.publish.batch import Events, options_for
from ringway.pubsub.publish.publisher import EventCheck
from ringway.pubsub.validation import MAX_EVENTS
from ringway.streams.mailbox.mailbox import check_most
from ringway.sync.base import Block, Receiving, blocking


class Publishing:
    _outgoing: ThreadPublisher
    _cover: EventCheck

    @described_by(ringway.Peer.publish)
    def publish(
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
        options = None if id is None and delay == 0 else StorageOptions.of(id, delay)
        is_plain = wait == "buffered" and not retain
        if not (is_plain and self._outgoing.offer(self._cover, subject, attributes, data, options)):
            event = subject, attributes, data
            block_on(self._outgoing.publish(self._cover, event, wait, retain, options))

    @described_by(ringway.Peer.publish_many)
    def publish_many(
        self,
        events: Events,
        *,
        wait: Wait = "buffered",
        retain: bool = False,
        ids: Iterable[str | None] | None = None,
        delay: float = 0,
    ) -> None:
        options = options_for(events, ids, delay)
        block_on(self._outgoing.publish_many(self._cover, events, wait, retain, options))


class Advertisement(Publishing, Block[ringway.Advertisement], BaseAdvertisement):
    __doc__ = without_async(ringway.Advertisement.__doc__)


class Subscription(Block[ringway.Subscription], BaseSubscription, Receiving[Event]):
    __doc__ = without_async(ringway.Subscription.__doc__)

    @described_by(ringway.Subscription.receive_many)
    def receive_many(self, *, timeout: float | None = None) -> list[Event]:
        return self._receive_many(None, timeout)


class Stream(Block[ringway.Stream], BaseStream, Receiving[ringway.StreamEvent]):
    __doc__ = without_async(ringway.Stream.__doc__)

    status = blocking(ringway.Stream.status)

    @described_by(ringway.Stream.receive_many)
    def receive_many(self, *, timeout: float | None = None) -> list[ringway.StreamEvent]:
        return self._receive_many(None, timeout)


class Letter(HeldLetter, frozen=True):
    __doc__ = ringway.Letter.__doc__

    @described_by(ringway.Letter.ack)
    def ack(self) -> None:
        if not self._reader.offer_ack(self._place):
            block_on(self._reader.ack(self._place))

    @described_by(ringway.Letter.retry)
    def retry(self, after: float = 0, reason: str | None = None) -> None:
        block_on(self._reader.retry(self._place, after, reason))

    @described_by(ringway.Letter.release)
    def release(self) -> None:
        block_on(self._reader.release(self._place))

    @described_by(ringway.Letter.extend)
    def extend(self) -> None:
        block_on(self._reader.extend(self._place))


class Mailbox(Block[ringway.Mailbox], BaseMailbox[Letter], Receiving[Letter]):
    __doc__ = without_async(ringway.Mailbox.__doc__)
    _letter = Letter

    flush = blocking(ringway.Mailbox.flush)
    status = blocking(ringway.Mailbox.status)
    peek = blocking(ringway.Mailbox.peek)
    requeue = blocking(ringway.Mailbox.requeue)
    purge = blocking(ringway.Mailbox.purge)

    @described_by(ringway.Mailbox.receive_many)
    def receive_many(self, most: int = MAX_EVENTS, *, timeout: float | None = None) -> list[Letter]:
        return self._receive_many(check_most(most), timeout)
