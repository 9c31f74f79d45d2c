"""The root of a publisher's tree: who is owed its events, and from when."""

import math
from collections.abc import Callable, Container, Iterable, Sequence
from itertools import takewhile

import trio

from ringway.directory import LeaseKey
from ringway.pubsub.fanout import backpressure
from ringway.pubsub.fanout.backlog import Backlog
from ringway.pubsub.fanout.direct import REJOIN_DELAY, SubscriberStream
from ringway.pubsub.fanout.downstream import Sender, TreeNode
from ringway.pubsub.fanout.recipient import Recipient
from ringway.pubsub.fanout.tree import RelayTree, TreeMonitor
from ringway.pubsub.log import EventLog, RecordBatch
from ringway.pubsub.protocol import Accept, Release
from ringway.pubsub.publish.discards import Discards
from ringway.pubsub.publish.relay_hosts import RelayHosts
from ringway.pubsub.publish.replay import LogReplay
from ringway_overlay.access import GrantId
from ringway_overlay.errors import Unavailable
from ringway_overlay.link import Contact
from ringway_overlay.tasks import open_nursery

_MAX_BOOKMARKS = 10_000
_MAX_BACKOFF_DOUBLINGS = 6
_MAX_IMPRECISE_ACCEPTS = 3
_FAREWELL_TIMEOUT = 3.0
_ATTACH_POLL_INTERVAL = (
    0.25  # for the rare ends of a wait that a member's own signal does not tell of
)


class SubscriberSet:
    def __init__(self, sender: Sender, log: EventLog, discards: Discards) -> None:
        self.node = TreeNode(sender, None)
        self.changed = self.node.changed
        self._tree = RelayTree(self.node, self)
        self.table = self._tree.table
        self._log = log
        self._discards = discards
        self._history = LogReplay(log, sender.rpc.budgets)
        self._memory_quota = sender.memory_quota
        self._patrol: TreeMonitor | None = None  # most publishers never need one
        self._recruits = RelayHosts(self._tree)
        self._ended: dict[LeaseKey, tuple[Recipient, float]] = {}  # which may be listed for a while
        self._bookmarks: dict[LeaseKey, int] = {}  # how far those that were taken for dead had got

    def __contains__(self, key: LeaseKey) -> bool:
        return key in self.table or key in self._ended

    def add(self, recipient: Recipient, *, since: float) -> None:
        """Until it is confirmed, it is taken to be owed what was published `since` a time."""
        if (bookmark := self._bookmarks.pop(recipient.key, None)) is not None:
            recipient.earliest, since = bookmark, -math.inf
        if recipient.charge:
            self._memory_quota.add(recipient.charge)
        guess = self._history.guess(recipient, since)
        if guess or bookmark is not None:
            recipient.last_unsent = (
                math.inf
            )  # whatever it answers, the log must settle what is owed
            self._tree.feed(recipient, guess, apart_for=0)
        else:
            self._tree.feed(recipient, guess)

    def follow(self, key: LeaseKey, subscriber: Contact) -> None:
        """It may have moved, or be reached through another host by now."""
        if recipient := self.table.recipient(key):
            recipient.subscriber = subscriber

    def name_host(self, key: LeaseKey, host: Contact | None) -> None:
        if recipient := self.table.recipient(key):
            self._recruits.name(recipient, host)

    def balance(self) -> None:
        self._tree.balance()
        if self.table.branches and not self._patrol:
            self._patrol = TreeMonitor(self._tree)
            self.node.sender.start(self._patrol.run)
        if self._patrol:
            self._patrol.wake.notify()

    async def wait_until_attached(self, key: LeaseKey) -> None:
        while recipient := self.table.recipient(key):
            feed = self.table.feeds.get(key)
            if (feed.attached or feed.refusal) if feed else recipient.confirmed:
                return
            await recipient.answered.wait_at_most(_ATTACH_POLL_INTERVAL)

    def offer(self, run: RecordBatch, *, at_once: bool) -> None:
        self.node.last_seq = run.records[-1].seq
        if self._patrol:
            self._patrol.wake.notify()
        self.table.offer(run, at_once=at_once)

    def dismiss(self, is_unconcerned: Callable[[Recipient], bool]) -> None:
        for recipient in list(filter(is_unconcerned, self.table.recipients())):
            self._part_with(recipient)
        self.balance()

    def prune(self, is_gone: Callable[[Recipient, float], bool]) -> None:
        """A feed that works needs no lease. One that does not is kept while it may have one."""
        for key in [key for key, each in self._ended.items() if is_gone(*each)]:
            self._memory_quota.remove(self._ended.pop(key)[0].charge)
        for feed in list(self.table.feeds.values()):
            if not feed.attached and is_gone(feed.recipient, feed.created):
                self._bookmark(feed)
                self._part_with(feed.recipient)
        self.changed.notify()

    def shed(
        self, tenants: Container[GrantId], is_gone: Callable[[Recipient, float], bool]
    ) -> None:
        """Those that are over their share lose the members that have no lease, as if dead."""
        for recipient in list(self.table.recipients()):
            if recipient.tenant in tenants and is_gone(recipient, recipient.admitted):
                if branch := self.table.branch_of(recipient):
                    self._tree.dissolve(branch)
                self._bookmark(feed := self.table.feeds[recipient.key])
                feed.interrupt()
                self._part_with(recipient)

    def trim(self, *, below_offset: float = math.inf, before: float) -> None:
        """Within those bounds, drop the events that nobody is waited for with."""
        outlets, log = self.table.outlets, self._log
        forgotten = log.forgotten
        log.trim(below_offset=backpressure.needed_from(outlets, below_offset), before=before)
        lost: set[int] = set()
        for outlet in outlets if log.forgotten is not forgotten else ():
            overtaken = takewhile(lambda r: r.seq <= log.forgotten.seq, outlet.backlog.queued)
            lost.update(record.seq for record in overtaken if not record.gap)
            if dropped := outlet.backlog.drop_through(log.forgotten.seq):
                for recipient in outlet.recipients:
                    exact = (
                        isinstance(outlet, SubscriberStream) and recipient.unreported is not None
                    )
                    recipient.unreported = (recipient.unreported or 0) + dropped if exact else None
                    recipient.last_dropped = outlet.backlog.queued[0].seq
        self._discards.add(len(lost), "a subscriber was too slow")
        self._discards.report_if_due()

    def skip_laggards(self, waited: float) -> None:
        outlets, log = self.table.outlets, self._log
        pinning = [
            o for o in outlets if backpressure.needed_from([o], log.low_water) < log.low_water
        ]
        starved = backpressure.is_anyone_starved(outlets, log.forgotten.seq)
        backpressure.charge(pinning, waited * starved, trio.current_time())

    async def say_farewell(self) -> None:
        for branch in [each for each in self.table.branches if each.backlog]:
            self._tree.dissolve(branch)
        with trio.move_on_after(_FAREWELL_TIMEOUT):
            async with open_nursery() as nursery:
                for feed in self.table.feeds.values():
                    nursery.start_soon(feed.say_farewell)

    async def on_first_accept(self, feed: SubscriberStream, accept: Accept, offered: float) -> None:
        """Replace any guess with what is owed, now that the subscriber has said when it began."""
        recipient = feed.recipient
        if not recipient.is_served_early_enough(accept, offered):
            start = recipient.after if accept.age is None else accept.received
            recipient.after = recipient.earliest = max(recipient.earliest, start)
            since = offered - (accept.age or 0)
            if accept.age is not None:
                delay = trio.current_time() - offered
                self._require_precision(recipient, since, error=delay - accept.entering)
            known = await self._history.sift(recipient, since)
            await trio.lowlevel.checkpoint_if_cancelled()
            feed.backlog = self._history.owed(recipient, since, known)
            if not feed.backlog.has_gap:
                recipient.last_dropped = recipient.unreported = 0
        self.on_confirmed(recipient)

    def on_broken(self, feed: SubscriberStream) -> None:
        if feed.ended:
            self._tree.detach(feed)
            self.on_ended(feed.recipient)
        feed.recipient.answered.notify()
        self.changed.notify()

    def on_confirmed(self, recipient: Recipient) -> None:
        recipient.confirmed = True
        recipient.answered.notify()

    def on_ended(self, recipient: Recipient, siblings: Iterable[Recipient] = ()) -> None:
        self._recruits.forget(recipient, siblings)
        self._ended[recipient.key] = recipient, trio.current_time()
        self.changed.notify()

    def on_released(self, releases: Sequence[tuple[Recipient, Release]], owed: Backlog) -> None:
        recipients = [recipient for recipient, _ in releases]
        feeds = self._tree.take_back(recipients, owed)
        for feed, (_, release) in zip(feeds, releases, strict=True):
            feed.last_progress -= min(release.idle, backpressure.MAX_INHERITED_DELAY)
            feed.held_others = min(release.held_others, backpressure.MAX_INHERITED_DELAY)
            backoff = 2 ** min(feed.recipient.releases, _MAX_BACKOFF_DOUBLINGS)
            feed.apart_until = trio.current_time() + REJOIN_DELAY * backoff
            feed.recipient.releases += 1
        self.changed.notify()

    def _part_with(self, recipient: Recipient) -> None:
        self._tree.dismiss(recipient)
        self._recruits.forget(recipient, ())
        self._memory_quota.remove(recipient.charge)

    def _bookmark(self, feed: SubscriberStream) -> None:
        recipient = feed.recipient
        if recipient.confirmed:  # or else the directory may have listed one that was long dead
            owed = sum(not record.gap for record in feed.backlog)
            self._discards.add(owed, "a subscriber stopped answering, and its lease ran out")
        self._bookmarks[recipient.key] = (
            feed.complete_through if recipient.confirmed else recipient.earliest
        )
        if len(self._bookmarks) > _MAX_BOOKMARKS:
            del self._bookmarks[next(iter(self._bookmarks))]

    def _require_precision(self, recipient: Recipient, since: float, error: float) -> None:
        """`since` may lie so long before the call to `subscribe`. Ask again if events do too."""
        tail = self._log.tail(after=recipient.earliest, since=since)
        if (
            tail
            and tail[0].time < since + error
            and recipient.vague_answers < _MAX_IMPRECISE_ACCEPTS
        ):
            recipient.vague_answers += 1
            raise Unavailable(f"subscriber {recipient.subscriber} was slow to say when it began")
