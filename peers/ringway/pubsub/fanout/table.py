"""A forwarding table: which outlet serves which subscription, and which want an event."""

from collections.abc import Collection, Iterator

from ringway.content import CoverChange, Index
from ringway.directory import LeaseKey
from ringway.pubsub.fanout.direct import SubscriberStream
from ringway.pubsub.fanout.downstream import Downstream
from ringway.pubsub.fanout.recipient import Recipient
from ringway.pubsub.fanout.relayed import RelayStream
from ringway.pubsub.log import RecordBatch


class ForwardingTable:
    """Of a branch it indexes only the filters that no other there covers."""

    def __init__(self) -> None:
        self.feeds: dict[LeaseKey, SubscriberStream] = {}
        self.branches: dict[RelayStream, None] = {}
        self._branch_of: dict[LeaseKey, RelayStream] = {}
        self._index: Index[Downstream] = Index()

    def __len__(self) -> int:
        return len(self.feeds) + len(self._branch_of)

    def __contains__(self, key: LeaseKey) -> bool:
        return key in self.feeds or key in self._branch_of

    @property
    def filters(self) -> int:
        return len(self._index)

    @property
    def steps(self) -> int:
        """That its filters have been evaluated for so far."""
        return self._index.steps

    @property
    def outlets(self) -> list[Downstream]:
        return [*self.branches, *self.feeds.values()]

    def recipients(self) -> Iterator[Recipient]:
        return (recipient for outlet in self.outlets for recipient in outlet.recipients)

    def recipient(self, key: LeaseKey) -> Recipient | None:
        if branch := self._branch_of.get(key):
            return branch.roster[key]
        return self.feeds[key].recipient if key in self.feeds else None

    def branch_of(self, recipient: Recipient) -> RelayStream | None:
        return self._branch_of.get(recipient.key)

    def offer(self, run: RecordBatch, *, at_once: bool = False) -> Collection[Downstream]:
        """Queue each event where it is owed, and return the outlets that any matched."""
        matches, records = self._index.match_all(run.subjects, run.attributes), run.records
        for outlet, matching in matches.items():
            if len(owed := outlet.owed(run, matching)) == len(records):
                outlet.queue(records, at_once=at_once)
            elif owed:
                outlet.queue([records[at] for at in owed])
        return matches

    def add_feed(self, feed: SubscriberStream) -> None:
        self.feeds[feed.recipient.key] = feed
        self._index.add(feed.recipient.selector, feed)

    def remove_feed(self, feed: SubscriberStream) -> None:
        del self.feeds[feed.recipient.key]
        self._index.remove(feed.recipient.selector, feed)

    def add_to(self, branch: RelayStream, recipient: Recipient) -> None:
        self.branches[branch] = None
        self._branch_of[recipient.key] = branch
        self._apply(branch, branch.add(recipient))

    def remove_from(self, branch: RelayStream, recipients: Collection[Recipient]) -> None:
        for recipient in recipients:
            del self._branch_of[recipient.key]
            self._apply(branch, branch.remove(recipient))

    def remove_branch(self, branch: RelayStream) -> None:
        del self.branches[branch]
        for key in branch.roster:
            del self._branch_of[key]
        self._apply(branch, CoverChange(left=tuple(branch.cover)))

    def _apply(self, branch: RelayStream, change: CoverChange) -> None:
        for selector in change.entered:
            self._index.add(selector, branch)
        for selector in change.left:
            self._index.remove(selector, branch)
