"""The forwarding table: which downstream serves each subscription, and which want an event."""

from collections.abc import Collection, Iterator

from ringway.content import CoverChange, Index
from ringway.directory import LeaseKey
from ringway.pubsub.fanout.direct import SubscriberStream
from ringway.pubsub.fanout.downstream import Downstream
from ringway.pubsub.fanout.recipient import Recipient
from ringway.pubsub.fanout.relayed import RelayStream
from ringway.pubsub.log import RecordBatch


class ForwardingTable:
    """The downstreams of one tree node, indexed by their selectors.

    For a relay stream, the index holds only the selectors that no other selector of that stream
    covers, as in Siena.
    """

    def __init__(self) -> None:
        self.direct: dict[LeaseKey, SubscriberStream] = {}
        self.relayed: dict[RelayStream, None] = {}
        self._relay_stream_of: dict[LeaseKey, RelayStream] = {}
        self._index: Index[Downstream] = Index()

    def __len__(self) -> int:
        return len(self.direct) + len(self._relay_stream_of)

    def __contains__(self, key: LeaseKey) -> bool:
        return key in self.direct or key in self._relay_stream_of

    @property
    def filters(self) -> int:
        return len(self._index)

    @property
    def steps(self) -> int:
        """The steps of filter evaluation that matching has taken so far."""
        return self._index.steps

    @property
    def downstreams(self) -> list[Downstream]:
        return [*self.relayed, *self.direct.values()]

    def recipients(self) -> Iterator[Recipient]:
        return (recipient for downstream in self.downstreams for recipient in downstream.recipients)

    def recipient(self, key: LeaseKey) -> Recipient | None:
        if stream := self._relay_stream_of.get(key):
            return stream.by_key[key]
        return self.direct[key].recipient if key in self.direct else None

    def relay_stream_of(self, recipient: Recipient) -> RelayStream | None:
        return self._relay_stream_of.get(recipient.key)

    def offer(self, batch: RecordBatch, *, at_once: bool = False) -> Collection[Downstream]:
        """Queue each event where it is owed. Return the downstreams that any event matched."""
        matches, records = self._index.match_all(batch.subjects, batch.attributes), batch.records
        for downstream, matching in matches.items():
            if len(owed := downstream.owed(batch, matching)) == len(records):
                downstream.queue(records, at_once=at_once)
            elif owed:
                downstream.queue([records[at] for at in owed])
        return matches

    def add_direct(self, stream: SubscriberStream) -> None:
        self.direct[stream.recipient.key] = stream
        self._index.add(stream.recipient.selector, stream)

    def remove_direct(self, stream: SubscriberStream) -> None:
        del self.direct[stream.recipient.key]
        self._index.remove(stream.recipient.selector, stream)

    def add_to(self, stream: RelayStream, recipient: Recipient) -> None:
        self.relayed[stream] = None
        self._relay_stream_of[recipient.key] = stream
        self._apply(stream, stream.add(recipient))

    def remove_from(self, stream: RelayStream, recipients: Collection[Recipient]) -> None:
        for recipient in recipients:
            del self._relay_stream_of[recipient.key]
            self._apply(stream, stream.remove(recipient))

    def remove_relayed(self, stream: RelayStream) -> None:
        del self.relayed[stream]
        for key in stream.by_key:
            del self._relay_stream_of[key]
        self._apply(stream, CoverChange(left=tuple(stream.cover)))

    def _apply(self, stream: RelayStream, change: CoverChange) -> None:
        for selector in change.entered:
            self._index.add(selector, stream)
        for selector in change.left:
            self._index.remove(selector, stream)
