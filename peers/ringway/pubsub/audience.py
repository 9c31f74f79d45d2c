"""The root of a publisher's tree: who is owed its events, and from when."""

import math
from collections.abc import Callable, Container, Iterable, Sequence
from itertools import takewhile

import trio

from ringway.directory import LeaseKey
from ringway.pubsub import patience
from ringway.pubsub.backlog import Backlog
from ringway.pubsub.discards import Discards
from ringway.pubsub.feed import APART_AFTER_TROUBLE, Feed
from ringway.pubsub.history import History
from ringway.pubsub.log import Log, Run
from ringway.pubsub.member import Member
from ringway.pubsub.outlet import Node, Sender
from ringway.pubsub.patrol import Patrol
from ringway.pubsub.protocol import Accept, Release
from ringway.pubsub.recruits import Recruits
from ringway.pubsub.tree import Tree
from ringway_overlay.access import GrantId
from ringway_overlay.errors import Unavailable
from ringway_overlay.link import Contact
from ringway_overlay.world import open_nursery

_MAX_BOOKMARKS = 10_000
_MAX_DOUBLINGS = 6
_MAX_VAGUE_ANSWERS = 3
_FAREWELL_TIMEOUT = 3.0
_POLL = 0.25  # for the rare ends of a wait that a member's own signal does not tell of


class Audience:
    def __init__(self, sender: Sender, log: Log, discards: Discards) -> None:
        self.node = Node(sender, None)
        self.changed = self.node.changed
        self._tree = Tree(self.node, self)
        self.table = self._tree.table
        self._log = log
        self._discards = discards
        self._history = History(log, sender.calls.budgets)
        self._rents = sender.rents
        self._patrol: Patrol | None = None  # most publishers never need one
        self._recruits = Recruits(self._tree)
        self._ended: dict[LeaseKey, tuple[Member, float]] = {}  # which may be listed for a while
        self._bookmarks: dict[LeaseKey, int] = {}  # how far those that were taken for dead had got

    def __contains__(self, key: LeaseKey) -> bool:
        return key in self.table or key in self._ended

    def add(self, member: Member, *, since: float) -> None:
        """Until it is confirmed, it is taken to be owed what was published `since` a time."""
        if (bookmark := self._bookmarks.pop(member.key, None)) is not None:
            member.earliest, since = bookmark, -math.inf
        if member.rent:
            self._rents.add(member.rent)
        guess = self._history.guess(member, since)
        if guess or bookmark is not None:
            member.last_unsent = math.inf  # whatever it answers, the log must settle what is owed
            self._tree.feed(member, guess, apart_for=0)
        else:
            self._tree.feed(member, guess)

    def follow(self, key: LeaseKey, subscriber: Contact) -> None:
        """It may have moved, or be reached through another host by now."""
        if member := self.table.member(key):
            member.subscriber = subscriber

    def name_host(self, key: LeaseKey, host: Contact | None) -> None:
        if member := self.table.member(key):
            self._recruits.name(member, host)

    def balance(self) -> None:
        self._tree.balance()
        if self.table.branches and not self._patrol:
            self._patrol = Patrol(self._tree)
            self.node.sender.start(self._patrol.run)
        if self._patrol:
            self._patrol.wake.notify()

    async def wait_until_attached(self, key: LeaseKey) -> None:
        while member := self.table.member(key):
            feed = self.table.feeds.get(key)
            if (feed.attached or feed.refusal) if feed else member.confirmed:
                return
            await member.answered.wait_at_most(_POLL)

    def offer(self, run: Run, *, at_once: bool) -> None:
        self.node.last_seq = run.records[-1].seq
        if self._patrol:
            self._patrol.wake.notify()
        self.table.offer(run, at_once=at_once)

    def dismiss(self, is_unconcerned: Callable[[Member], bool]) -> None:
        for member in list(filter(is_unconcerned, self.table.members())):
            self._part_with(member)
        self.balance()

    def prune(self, is_gone: Callable[[Member, float], bool]) -> None:
        """A feed that works needs no lease. One that does not is kept while it may have one."""
        for key in [key for key, each in self._ended.items() if is_gone(*each)]:
            self._rents.remove(self._ended.pop(key)[0].rent)
        for feed in list(self.table.feeds.values()):
            if not feed.attached and is_gone(feed.member, feed.created):
                self._bookmark(feed)
                self._part_with(feed.member)
        self.changed.notify()

    def shed(self, tenants: Container[GrantId], is_gone: Callable[[Member, float], bool]) -> None:
        """Those that are over their share lose the members that have no lease, as if dead."""
        for member in list(self.table.members()):
            if member.tenant in tenants and is_gone(member, member.admitted):
                if branch := self.table.branch_of(member):
                    self._tree.dissolve(branch)
                self._bookmark(feed := self.table.feeds[member.key])
                feed.interrupt()
                self._part_with(member)

    def trim(self, *, below_offset: float = math.inf, before: float) -> None:
        """Within those bounds, drop the events that nobody is waited for with."""
        outlets, log = self.table.outlets, self._log
        forgotten = log.forgotten
        log.trim(below_offset=patience.needed_from(outlets, below_offset), before=before)
        lost: set[int] = set()
        for outlet in outlets if log.forgotten is not forgotten else ():
            overtaken = takewhile(lambda r: r.seq <= log.forgotten.seq, outlet.backlog.queued)
            lost.update(record.seq for record in overtaken if not record.gap)
            if dropped := outlet.backlog.drop_through(log.forgotten.seq):
                for member in outlet.members:
                    exact = isinstance(outlet, Feed) and member.unreported is not None
                    member.unreported = (member.unreported or 0) + dropped if exact else None
                    member.last_dropped = outlet.backlog.queued[0].seq
        self._discards.add(len(lost), "a subscriber was too slow")
        self._discards.report_if_due()

    def skip_laggards(self, waited: float) -> None:
        outlets, log = self.table.outlets, self._log
        pinning = [o for o in outlets if patience.needed_from([o], log.low_water) < log.low_water]
        starved = patience.is_anyone_starved(outlets, log.forgotten.seq)
        patience.charge(pinning, waited * starved, trio.current_time())

    async def say_farewell(self) -> None:
        for branch in [each for each in self.table.branches if each.backlog]:
            self._tree.dissolve(branch)
        with trio.move_on_after(_FAREWELL_TIMEOUT):
            async with open_nursery() as nursery:
                for feed in self.table.feeds.values():
                    nursery.start_soon(feed.say_farewell)

    async def on_first_accept(self, feed: Feed, accept: Accept, offered: float) -> None:
        """Replace any guess with what is owed, now that the subscriber has said when it began."""
        member = feed.member
        if not member.is_served_early_enough(accept, offered):
            start = member.after if accept.age is None else accept.received
            member.after = member.earliest = max(member.earliest, start)
            since = offered - (accept.age or 0)
            if accept.age is not None:
                delay = trio.current_time() - offered
                self._require_precision(member, since, error=delay - accept.entering)
            known = await self._history.sift(member, since)
            await trio.lowlevel.checkpoint_if_cancelled()
            feed.backlog = self._history.owed(member, since, known)
            if not feed.backlog.has_gap:
                member.last_dropped = member.unreported = 0
        self.on_confirmed(member)

    def on_broken(self, feed: Feed) -> None:
        if feed.ended:
            self._tree.detach(feed)
            self.on_ended(feed.member)
        feed.member.answered.notify()
        self.changed.notify()

    def on_confirmed(self, member: Member) -> None:
        member.confirmed = True
        member.answered.notify()

    def on_ended(self, member: Member, siblings: Iterable[Member] = ()) -> None:
        self._recruits.forget(member, siblings)
        self._ended[member.key] = member, trio.current_time()
        self.changed.notify()

    def on_released(self, releases: Sequence[tuple[Member, Release]], owed: Backlog) -> None:
        members = [member for member, _ in releases]
        feeds = self._tree.take_back(members, owed)
        for feed, (_, release) in zip(feeds, releases, strict=True):
            feed.last_progress -= min(release.idle, patience.ALL_BUT_A_MOMENT)
            feed.held_others = min(release.held_others, patience.ALL_BUT_A_MOMENT)
            backoff = 2 ** min(feed.member.releases, _MAX_DOUBLINGS)
            feed.apart_until = trio.current_time() + APART_AFTER_TROUBLE * backoff
            feed.member.releases += 1
        self.changed.notify()

    def _part_with(self, member: Member) -> None:
        self._tree.dismiss(member)
        self._recruits.forget(member, ())
        self._rents.remove(member.rent)

    def _bookmark(self, feed: Feed) -> None:
        member = feed.member
        if member.confirmed:  # or else the directory may have listed one that was long dead
            owed = sum(not record.gap for record in feed.backlog)
            self._discards.add(owed, "a subscriber stopped answering, and its lease ran out")
        self._bookmarks[member.key] = feed.complete_through if member.confirmed else member.earliest
        if len(self._bookmarks) > _MAX_BOOKMARKS:
            del self._bookmarks[next(iter(self._bookmarks))]

    def _require_precision(self, member: Member, since: float, error: float) -> None:
        """`since` may lie so long before the call to `subscribe`. Ask again if events do too."""
        tail = self._log.tail(after=member.earliest, since=since)
        if tail and tail[0].time < since + error and member.vague_answers < _MAX_VAGUE_ANSWERS:
            member.vague_answers += 1
            raise Unavailable(f"subscriber {member.subscriber} was slow to say when it began")
