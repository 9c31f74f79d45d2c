"""One level of a relay tree: a publisher or a relay, and the subscriptions that it answers for.

Past the fan-out it groups them into branches, and each branch's relay does the same with its
share. The invariant is that every member has exactly one outlet here, whose backlog holds all that
the member is owed and has not acknowledged. Each change below moves members and backlog together,
in one step, so that no event falls between.

Watching a tree's outlets while any of them owes an answer, and mending its branches.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import NoReturn, Protocol

import trio

from ringway.pubsub.fanout import backpressure, placement
from ringway.pubsub.fanout.backlog import Backlog
from ringway.pubsub.fanout.direct import SubscriberStream, SubscriberStreamOwner
from ringway.pubsub.fanout.downstream import TreeNode
from ringway.pubsub.fanout.recipient import Recipient
from ringway.pubsub.fanout.relayed import RelayStream
from ringway.pubsub.fanout.table import ForwardingTable
from ringway.pubsub.protocol import Release, Report
from ringway_overlay.identity import Id
from ringway_overlay.link import Contact
from ringway_overlay.tasks import ExpiringSet, Signal

_MAX_RELAY_FAILURES = 3  # of a branch's relays in a row, after which its members are fed directly
_FAILED_RELAY_TIMEOUT = 60.0


class TreeOwner(SubscriberStreamOwner, Protocol):
    """Hears what relays report. Members that ended or were released are out of the tree."""

    def on_confirmed(self, recipient: Recipient) -> None: ...

    def on_ended(self, recipient: Recipient, siblings: Iterable[Recipient] = ()) -> None: ...

    def on_released(self, releases: Sequence[tuple[Recipient, Release]], owed: Backlog) -> None: ...


class RelayTree:
    def __init__(self, node: TreeNode, owner: TreeOwner) -> None:
        self.table = ForwardingTable()
        self._node = node
        self._owner = owner
        self._fan_out = node.sender.trees.fan_out
        self._shunned = ExpiringSet[Id](_FAILED_RELAY_TIMEOUT)  # relays that failed

    def feed(
        self, recipient: Recipient, backlog: Backlog, *, apart_for: float | None = None
    ) -> SubscriberStream:
        """Serve a member directly. Unless it is kept apart, `balance` may move it."""
        feed = SubscriberStream(self._node, recipient, backlog, self._owner)
        if apart_for is not None:
            feed.apart_until = trio.current_time() + apart_for
        self.table.add_feed(feed)
        feed.start()
        return feed

    def take_back(self, recipients: Sequence[Recipient], owed: Backlog) -> list[SubscriberStream]:
        shares = owed.divided([(recipient.selector, recipient.after) for recipient in recipients])
        return [self.feed(*each, apart_for=0) for each in zip(recipients, shares, strict=True)]

    def dismiss(self, recipient: Recipient) -> None:
        """Part in good order with a member that is owed nothing more."""
        if branch := self.table.branch_of(recipient):
            branch.dismiss(recipient)
            self.table.remove_from(branch, [recipient])
        else:
            self.table.remove_feed(feed := self.table.feeds[recipient.key])
            feed.close()

    def set_host(self, recipient: Recipient, host: Contact | None) -> None:
        if branch := self.table.branch_of(recipient):
            branch.set_host(recipient, host)
        else:
            recipient.host = host

    def detach(self, feed: SubscriberStream) -> None:
        feed.interrupt()
        feed.recipient.advance(feed.complete_through)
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
        targets: list[SubscriberStream | RelayStream] = [*self.table.branches, *feeds[:staying]]
        movers = sorted(feeds[staying:], key=lambda feed: not self.usable_host(feed.recipient))
        for moved, feed in enumerate(movers):
            if not self._place(feed, targets, len(targets) + len(movers) - moved):
                return

    def dissolve(self, branch: RelayStream) -> list[SubscriberStream]:
        """Feed a branch's members directly."""
        branch.interrupt()
        self.table.remove_branch(branch)
        for recipient in branch.recipients:
            recipient.advance(branch.complete_through)
        self._node.changed.notify()
        return self.take_back(list(branch.recipients), branch.backlog)

    def usable_host(self, recipient: Recipient) -> Contact | None:
        host = recipient.host
        if host and host.id in self._shunned:
            return None
        return host if host and host.id != self._node.sender.id else None

    def on_relay_failed(self, branch: RelayStream) -> None:
        if branch.relay:
            self._shunned.add(branch.relay.id)
        branch.failures += 1
        if branch.failures < _MAX_RELAY_FAILURES and branch.best_relay():
            branch.restart()
        else:
            self.dissolve(branch)

    def on_report(self, branch: RelayStream, report: Report) -> None:
        roster = branch.roster
        self._node.delivered += report.delivered
        self._node.reached += report.reached
        for key in report.confirmed:
            if recipient := roster.get(key):
                self._owner.on_confirmed(recipient)
        for key in report.ended:
            if recipient := roster.get(key):
                self.table.remove_from(branch, [recipient])
                self._owner.on_ended(recipient, branch.recipients)
        releases = {roster[each.key]: each for each in report.released if each.key in roster}
        if releases:
            for recipient, release in releases.items():
                recipient.advance(max(release.after, branch.complete_through))
            self.table.remove_from(branch, releases)
            self._owner.on_released(list(releases.items()), branch.backlog)
            branch.held_others = 0.0
        if report.ended or releases:
            branch.backlog.acknowledge(report.received)
            self.balance()

    def _place(
        self, feed: SubscriberStream, targets: list[SubscriberStream | RelayStream], outlets: int
    ) -> bool:
        """Move a feed's member in with one of the targets, which becomes a branch if it is none."""
        own = (n for n, target in enumerate(targets) if _is_home(target, feed.recipient))
        if (index := next(own, None)) is None:
            groups = [self._group(target, feed.recipient) for target in targets]
            index = placement.choose(groups, outlets, self._fan_out)
        if index is None:
            return False
        if isinstance(target := targets[index], SubscriberStream):
            first, target = target, RelayStream(self._node, self)
            targets[index] = target
            self._move(first, target)
        self._move(feed, target)
        return True

    def _move(self, feed: SubscriberStream, branch: RelayStream) -> None:
        self.detach(feed)
        if feed.backlog or not branch.recipients:  # else the relay only has to be told
            branch.restart(feed.backlog)
        self.table.add_to(branch, feed.recipient)

    def _group(
        self, target: SubscriberStream | RelayStream, newcomer: Recipient
    ) -> placement.PlacementOption:
        if isinstance(target, RelayStream):
            copies, hosts = target.copies, len(target.sponsors)
        else:
            copies, hosts = 1, bool(self.usable_host(target.recipient))
        hosts += bool(self.usable_host(newcomer))
        # A gap in a shared backlog would stand for the newcomer's events too.
        usable = 0 if target.backlog.has_gap else hosts
        widening = target.cover.widening(newcomer.selector)
        return placement.PlacementOption(copies + 1, usable, widening)

    def _reshape(self, branch: RelayStream) -> None:
        """Make up for the members and the hosts that a branch has lost."""
        table = self.table
        flat = len(table.feeds) + len(table.branches) - 1 + len(branch.recipients)
        if len(branch.recipients) <= 1 or flat <= self._fan_out or not branch.sponsors:
            self.dissolve(branch)
            return
        if branch.relay and branch.relay.id not in branch.sponsors:
            branch.restart()  # that host is no longer ours to use
        hosts = 1 + sum(len(each.sponsors) for each in table.branches)
        hosts += sum(bool(feed.recipient.host) for feed in table.feeds.values())
        copies = len(table.feeds) + sum(each.copies for each in table.branches)
        group, level = (branch.copies, len(branch.sponsors)), (copies, hosts)
        if excess := placement.excess(group, level, self._fan_out):
            spare = [
                m
                for m in branch.recipients
                if not m.host and m.subscriber.id not in branch.sponsors
            ]
            for recipient in (spare := spare[-excess:]):
                recipient.advance(branch.complete_through)
                branch.dismiss(recipient)
            table.remove_from(branch, spare)
            self.take_back(spare, branch.backlog)
        branch.shrunk = False


def _is_home(target: SubscriberStream | RelayStream, newcomer: Recipient) -> bool:
    """Whether the newcomer's own peer can relay there, and so needs no further copy."""
    peer = newcomer.subscriber.id
    if isinstance(target, RelayStream):
        return peer in target.sponsors and not target.backlog.has_gap
    return bool(
        target.recipient.host and target.recipient.host.id == peer and not target.backlog.has_gap
    )


MONITOR_INTERVAL = 0.5


class TreeMonitor:
    def __init__(self, tree: RelayTree, on_tick: Callable[[], None] = lambda: None) -> None:
        self.wake = Signal()
        self._tree = tree
        self._on_tick = on_tick

    async def run(self) -> NoReturn:
        table = self._tree.table
        while True:
            if not any(outlet.awaits_answer for outlet in table.outlets):
                await self.wake.wait()
            await trio.sleep(MONITOR_INTERVAL)
            for outlet in table.outlets:
                outlet.listen(MONITOR_INTERVAL)
            for branch in list(table.branches):
                self._check(branch)
            self._on_tick()
            self._tree.balance()

    def _check(self, branch: RelayStream) -> None:
        """A branch may be slow for its relay's sake, or for that of all its active members.

        A relay gives back a member that holds up its siblings, but cannot see beyond them.
        """
        too_slow = branch.held_others >= backpressure.SLOW_TIMEOUT
        if too_slow and branch.full:
            for feed in self._tree.dissolve(branch):
                feed.held_others = backpressure.MAX_INHERITED_DELAY
        elif too_slow or backpressure.is_stuck(branch, trio.current_time()):
            branch.held_others = 0.0
            self._tree.on_relay_failed(branch)
