"""A forwarding table: which outlet serves which subscription, and which want an event."""

from collections.abc import Collection, Iterator

from ringway.content import Change, Index
from ringway.directory import LeaseKey
from ringway.pubsub.branch import Branch
from ringway.pubsub.feed import Feed
from ringway.pubsub.log import Run
from ringway.pubsub.member import Member
from ringway.pubsub.outlet import Outlet


class Table:
    """Of a branch it indexes only the filters that no other there covers."""

    def __init__(self) -> None:
        self.feeds: dict[LeaseKey, Feed] = {}
        self.branches: dict[Branch, None] = {}
        self._branch_of: dict[LeaseKey, Branch] = {}
        self._index: Index[Outlet] = Index()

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
    def outlets(self) -> list[Outlet]:
        return [*self.branches, *self.feeds.values()]

    def members(self) -> Iterator[Member]:
        return (member for outlet in self.outlets for member in outlet.members)

    def member(self, key: LeaseKey) -> Member | None:
        if branch := self._branch_of.get(key):
            return branch.roster[key]
        return self.feeds[key].member if key in self.feeds else None

    def branch_of(self, member: Member) -> Branch | None:
        return self._branch_of.get(member.key)

    def offer(self, run: Run, *, at_once: bool = False) -> Collection[Outlet]:
        """Queue each event where it is owed, and return the outlets that any matched."""
        matches, records = self._index.match_all(run.subjects, run.attributes), run.records
        for outlet, matching in matches.items():
            if len(owed := outlet.owed(run, matching)) == len(records):
                outlet.queue(records, at_once=at_once)
            elif owed:
                outlet.queue([records[at] for at in owed])
        return matches

    def add_feed(self, feed: Feed) -> None:
        self.feeds[feed.member.key] = feed
        self._index.add(feed.member.selector, feed)

    def remove_feed(self, feed: Feed) -> None:
        del self.feeds[feed.member.key]
        self._index.remove(feed.member.selector, feed)

    def add_to(self, branch: Branch, member: Member) -> None:
        self.branches[branch] = None
        self._branch_of[member.key] = branch
        self._apply(branch, branch.add(member))

    def remove_from(self, branch: Branch, members: Collection[Member]) -> None:
        for member in members:
            del self._branch_of[member.key]
            self._apply(branch, branch.remove(member))

    def remove_branch(self, branch: Branch) -> None:
        del self.branches[branch]
        for key in branch.roster:
            del self._branch_of[key]
        self._apply(branch, Change(left=tuple(branch.cover)))

    def _apply(self, branch: Branch, change: Change) -> None:
        for selector in change.entered:
            self._index.add(selector, branch)
        for selector in change.left:
            self._index.remove(selector, branch)
