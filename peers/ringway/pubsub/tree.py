"""One level of a relay tree: a publisher or a relay, and the subscriptions that it answers for.

Past the fan-out it groups them into branches, and each branch's relay does the same with its
share. The invariant is that every member has exactly one outlet here, whose backlog holds all that
the member is owed and has not acknowledged. Each change below moves members and backlog together,
in one step, so that no event falls between.
"""

from collections.abc import Iterable, Sequence
from typing import Protocol

import trio

from ringway.pubsub import placement
from ringway.pubsub.backlog import Backlog
from ringway.pubsub.branch import Branch
from ringway.pubsub.feed import Feed, FeedOwner
from ringway.pubsub.member import Member
from ringway.pubsub.outlet import Node
from ringway.pubsub.protocol import Release, Report
from ringway.pubsub.table import Table
from ringway_overlay.identity import Id
from ringway_overlay.link import Contact
from ringway_overlay.tasks import ExpiringSet

_MAX_FAILURES = 3  # of a branch's relays in a row, after which its members are fed directly
_SHUNNED_FOR = 60.0


class TreeOwner(FeedOwner, Protocol):
    """Hears what relays report. Members that ended or were released are out of the tree."""

    def on_confirmed(self, member: Member) -> None: ...

    def on_ended(self, member: Member, siblings: Iterable[Member] = ()) -> None: ...

    def on_released(self, releases: Sequence[tuple[Member, Release]], owed: Backlog) -> None: ...


class Tree:
    def __init__(self, node: Node, owner: TreeOwner) -> None:
        self.table = Table()
        self._node = node
        self._owner = owner
        self._fan_out = node.sender.trees.fan_out
        self._shunned = ExpiringSet[Id](_SHUNNED_FOR)  # relays that failed

    def feed(self, member: Member, backlog: Backlog, *, apart_for: float | None = None) -> Feed:
        """Serve a member directly. Unless it is kept apart, `balance` may move it."""
        feed = Feed(self._node, member, backlog, self._owner)
        if apart_for is not None:
            feed.apart_until = trio.current_time() + apart_for
        self.table.add_feed(feed)
        feed.start()
        return feed

    def take_back(self, members: Sequence[Member], owed: Backlog) -> list[Feed]:
        shares = owed.divided([(member.selector, member.after) for member in members])
        return [self.feed(*each, apart_for=0) for each in zip(members, shares, strict=True)]

    def dismiss(self, member: Member) -> None:
        """Part in good order with a member that is owed nothing more."""
        if branch := self.table.branch_of(member):
            branch.dismiss(member)
            self.table.remove_from(branch, [member])
        else:
            self.table.remove_feed(feed := self.table.feeds[member.key])
            feed.close()

    def set_host(self, member: Member, host: Contact | None) -> None:
        if branch := self.table.branch_of(member):
            branch.set_host(member, host)
        else:
            member.host = host

    def detach(self, feed: Feed) -> None:
        feed.interrupt()
        feed.member.advance(feed.complete_through)
        self.table.remove_feed(feed)

    def balance(self) -> None:
        """Group the newest feeds until the fan-out holds, as far as there are hosts to relay."""
        for branch in [each for each in self.table.branches if each.shrunk]:
            self._reshape(branch)
        if len(self.table) <= self._fan_out:
            return
        now, me = trio.current_time(), self._node.sender.id
        feeds = [f for f in self.table.feeds.values() if f.peer.id != me and f.may_move(now)]
        staying = max(0, self._fan_out - len(self.table.branches))
        targets: list[Feed | Branch] = [*self.table.branches, *feeds[:staying]]
        movers = sorted(feeds[staying:], key=lambda feed: not self.usable_host(feed.member))
        for moved, feed in enumerate(movers):
            if not self._place(feed, targets, len(targets) + len(movers) - moved):
                return

    def dissolve(self, branch: Branch) -> list[Feed]:
        """Feed a branch's members directly."""
        branch.interrupt()
        self.table.remove_branch(branch)
        for member in branch.members:
            member.advance(branch.complete_through)
        self._node.changed.notify()
        return self.take_back(list(branch.members), branch.backlog)

    def usable_host(self, member: Member) -> Contact | None:
        host = member.host
        if host and host.id in self._shunned:
            return None
        return host if host and host.id != self._node.sender.id else None

    def on_relay_failed(self, branch: Branch) -> None:
        if branch.relay:
            self._shunned.add(branch.relay.id)
        branch.failures += 1
        if branch.failures < _MAX_FAILURES and branch.best_relay():
            branch.restart()
        else:
            self.dissolve(branch)

    def on_report(self, branch: Branch, report: Report) -> None:
        roster = branch.roster
        self._node.delivered += report.delivered
        self._node.reached += report.reached
        for key in report.confirmed:
            if member := roster.get(key):
                self._owner.on_confirmed(member)
        for key in report.ended:
            if member := roster.get(key):
                self.table.remove_from(branch, [member])
                self._owner.on_ended(member, branch.members)
        releases = {roster[each.key]: each for each in report.released if each.key in roster}
        if releases:
            for member, release in releases.items():
                member.advance(max(release.after, branch.complete_through))
            self.table.remove_from(branch, releases)
            self._owner.on_released(list(releases.items()), branch.backlog)
            branch.held_others = 0.0
        if report.ended or releases:
            branch.backlog.acknowledge(report.received)
            self.balance()

    def _place(self, feed: Feed, targets: list[Feed | Branch], outlets: int) -> bool:
        """Move a feed's member in with one of the targets, which becomes a branch if it is none."""
        own = (n for n, target in enumerate(targets) if _is_home(target, feed.member))
        if (index := next(own, None)) is None:
            groups = [self._group(target, feed.member) for target in targets]
            index = placement.choose(groups, outlets, self._fan_out)
        if index is None:
            return False
        if isinstance(target := targets[index], Feed):
            first, target = target, Branch(self._node, self)
            targets[index] = target
            self._move(first, target)
        self._move(feed, target)
        return True

    def _move(self, feed: Feed, branch: Branch) -> None:
        self.detach(feed)
        if feed.backlog or not branch.members:  # else the relay only has to be told
            branch.restart(feed.backlog)
        self.table.add_to(branch, feed.member)

    def _group(self, target: Feed | Branch, newcomer: Member) -> placement.Group:
        if isinstance(target, Branch):
            copies, hosts = target.copies, len(target.sponsors)
        else:
            copies, hosts = 1, bool(self.usable_host(target.member))
        hosts += bool(self.usable_host(newcomer))
        # A gap in a shared backlog would stand for the newcomer's events too.
        usable = 0 if target.backlog.has_gap else hosts
        widening = target.cover.widening(newcomer.selector)
        return placement.Group(copies + 1, usable, widening)

    def _reshape(self, branch: Branch) -> None:
        """Make up for the members and the hosts that a branch has lost."""
        table = self.table
        flat = len(table.feeds) + len(table.branches) - 1 + len(branch.members)
        if len(branch.members) <= 1 or flat <= self._fan_out or not branch.sponsors:
            self.dissolve(branch)
            return
        if branch.relay and branch.relay.id not in branch.sponsors:
            branch.restart()  # that host is no longer ours to use
        hosts = 1 + sum(len(each.sponsors) for each in table.branches)
        hosts += sum(bool(feed.member.host) for feed in table.feeds.values())
        copies = len(table.feeds) + sum(each.copies for each in table.branches)
        group, level = (branch.copies, len(branch.sponsors)), (copies, hosts)
        if excess := placement.excess(group, level, self._fan_out):
            spare = [
                m for m in branch.members if not m.host and m.subscriber.id not in branch.sponsors
            ]
            for member in (spare := spare[-excess:]):
                member.advance(branch.complete_through)
                branch.dismiss(member)
            table.remove_from(branch, spare)
            self.take_back(spare, branch.backlog)
        branch.shrunk = False


def _is_home(target: Feed | Branch, newcomer: Member) -> bool:
    """Whether the newcomer's own peer can relay there, and so needs no further copy."""
    peer = newcomer.subscriber.id
    if isinstance(target, Branch):
        return peer in target.sponsors and not target.backlog.has_gap
    return bool(target.member.host and target.member.host.id == peer and not target.backlog.has_gap)
