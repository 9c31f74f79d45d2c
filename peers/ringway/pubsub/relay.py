"""A host's relaying: it serves the members that it is given, and acknowledges for all at once.

It holds at most a window of events, never retries and never skips. A member that it cannot serve
at its siblings' pace goes back up the tree, to the publisher and its log.
"""

import math
from collections.abc import Iterable, Sequence

import trio

from ringway.content import check_subject
from ringway.directory import LeaseKey
from ringway.permissions import Permission
from ringway.pubsub import backlog, patience
from ringway.pubsub.backlog import Backlog
from ringway.pubsub.feed import Feed
from ringway.pubsub.log import RECORD_OVERHEAD, Record, Run
from ringway.pubsub.member import Member
from ringway.pubsub.outlet import Node, Outlet
from ringway.pubsub.patrol import TICK, Patrol
from ringway.pubsub.protocol import (
    PUB,
    RECEIPT_PERIOD,
    Accept,
    BranchBatch,
    Gap,
    Join,
    Leave,
    Origin,
    Published,
    Release,
    Report,
    Sponsor,
    publisher_has_gone,
)
from ringway.pubsub.tariff import COST_PER_OUTLET
from ringway.pubsub.toll import Toll
from ringway.pubsub.tree import Tree
from ringway.pubsub.unpacking import read_batch
from ringway_overlay import codec
from ringway_overlay.errors import Malformed, TooLarge
from ringway_overlay.link import Contact, Stream
from ringway_overlay.packing import pack, trimmed
from ringway_overlay.world import open_background

MAX_MEMBERS = 50_000

_LAGGING = 2.0


class Relay:
    def __init__(self, node: Node, origin: Origin, upstream: Stream, toll: Toll | None) -> None:
        self.received = 0  # events
        self._node = node
        self._toll = toll
        self._tree = Tree(self._node, self)
        self.table = self._tree.table
        self._patrol = Patrol(self._tree, self._release_laggards)
        self.origin = origin
        self._upstream = upstream
        self._permission = Permission.shown(upstream.remote.chain, PUB, node.sender.calls.budgets)
        self._end = 0  # the offset of the next record
        self._confirmed: list[LeaseKey] = []
        self._ended: list[LeaseKey] = []
        self._released: list[Release] = []

    async def run(self) -> None:
        in_good_order = False
        try:
            async with open_background() as nursery:
                nursery.start_soon(self._patrol.run)
                nursery.start_soon(self._keep_reporting)
                await self._read()
        except trio.EndOfChannel:
            in_good_order = True
        finally:
            if self._toll:
                self._toll.close()
            in_good_order |= publisher_has_gone(self._upstream, self.origin)
            for outlet in self.table.outlets:
                if in_good_order and not outlet.backlog:
                    outlet.close()
                else:
                    outlet.interrupt()

    async def on_first_accept(self, feed: Feed, accept: Accept, offered: float) -> None:
        if feed.member.is_served_early_enough(accept, offered):
            self.on_confirmed(feed.member)
        else:
            self._release(feed)

    def on_broken(self, feed: Feed) -> None:
        if feed.ended:
            self._tree.detach(feed)
            self.on_ended(feed.member)
        else:
            self._release(feed)

    def on_confirmed(self, member: Member) -> None:
        member.confirmed = True
        self._confirmed.append(member.key)
        self._node.changed.notify()

    def on_ended(self, member: Member, siblings: Iterable[Member] = ()) -> None:
        self._forget(member)
        self._ended.append(member.key)
        self._node.changed.notify()

    def on_released(self, releases: Sequence[tuple[Member, Release]], owed: Backlog) -> None:
        for member, _ in releases:
            self._forget(member)
        self._released += [Release(m.key, m.after, r.idle, r.held_others) for m, r in releases]
        self._node.changed.notify()

    async def _read(self) -> None:
        toll = self._toll
        while True:
            while self._pending() > 2 * backlog.WINDOW:  # more than an honest sender sends
                await self._node.changed.wait()
            await self._upstream.wait_for_room()  # or reports would pile up
            message = await self._upstream.receive_bytes()
            batch = read_batch(message, BranchBatch, self._upstream.charge_for)
            del message
            now = trio.current_time()
            for item in batch:
                match item:
                    case Join():
                        await self._join(item)
                    case Leave(key):
                        if member := self.table.member(key):
                            self._tree.dismiss(member)
                            self._forget(member)
                    case Sponsor(key, host):
                        if member := self.table.member(key):
                            self._tree.set_host(member, self._unless_ours(host))
                    case _:
                        if (cost := self._forward(item, now)) > 0 and toll:
                            await toll.pay(cost)
            if batch and not isinstance(batch[0], Published | Gap):
                self._tree.balance()
            self._patrol.wake.notify()
            self._node.changed.notify()
            batch.clear()  # rather than hold it until the next one comes
            if toll:
                toll.hold(self._pending())
                await toll.pay(toll.cost_of_batch(len(self.table.feeds)))

    async def _join(self, join: Join) -> None:
        if len(self.table) >= MAX_MEMBERS:
            raise TooLarge(f"a relay serves at most {MAX_MEMBERS:,} subscriptions of a publisher")
        if (key := (join.subscriber.id, join.number)) not in self.table:
            if self._toll:
                await self._toll.admit(key, join.interest)
            member = Member.joining(join, trio.current_time())
            self._permission.require_overlap(member.selector.pattern)
            member.host = self._unless_ours(member.host)
            self._tree.feed(member, Backlog())

    def _forget(self, member: Member) -> None:
        if self._toll:
            self._toll.dismiss(member.key, member.selector)

    def _unless_ours(self, host: Contact | None) -> Contact | None:
        return host.plain() if host and host.id != self._node.sender.id else None

    def _forward(self, item: Published | Gap, now: float) -> float:
        """Return the time that a client must pay for it, if that is above zero."""
        toll, table, cost = self._toll, self.table, 0.0
        if item.seq <= self._node.last_seq:
            raise Malformed("a branch's events are out of order")
        if isinstance(item, Gap):  # which of the lost events each member wanted, nobody knows
            record = Record.of_gap(Gap(item.seq, None), self._end)
            for outlet in table.outlets:
                if any(member.after < item.seq for member in outlet.members):
                    outlet.queue([record])
            cost = len(table) * COST_PER_OUTLET
        else:
            check_subject(item.subject)
            if not self._permission.unlimited:
                self._permission.require_event(item.subject, item.attributes)
            record = Record(item.seq, now, self._end, trimmed(pack(item)))
            run = Run([record], [item.subject], [item.attributes])
            if toll:
                toll.check_event(text := len(record.item) - len(item.data))
                before = table.steps
                copies = len(table.offer(run))
                cost = toll.cost_of_event(text, table.steps - before, copies)
            else:
                table.offer(run)
            self.received += 1
        self._node.last_seq = item.seq
        self._end += len(record.item) + RECORD_OVERHEAD
        return cost

    async def _keep_reporting(self) -> None:
        reported, due = -1, math.inf
        while True:
            await self._upstream.wait_for_room()
            slowest, now = self._slowest(), trio.current_time()
            received = slowest.complete_through if slowest else self._node.last_seq
            if self._toll:
                self._toll.hold(self._behind(slowest) if slowest else 0)
            news = self._confirmed or self._ended or self._released
            if received > reported or news or now >= due:
                self._report(received, bool(slowest and slowest.full), counted=received > reported)
                reported, due = received, math.inf
            due = min(due, now + RECEIPT_PERIOD) if slowest else math.inf
            with trio.move_on_at(due):
                await self._node.changed.wait()

    def _report(self, received: int, full: bool, *, counted: bool) -> None:
        """Counts wait until `received` moves, or a relay in our place would count them again."""
        node, delivered, reached = self._node, 0, 0
        if counted:
            delivered, reached, node.delivered, node.reached = node.delivered, node.reached, 0, 0
        report = Report(
            received, full, delivered, reached, self._confirmed, self._ended, self._released
        )
        self._upstream.send_nowait(codec.encode(report))
        self._confirmed, self._ended, self._released = [], [], []

    def _release_laggards(self) -> None:
        """Sooner than the publisher would skip them, so that a branch is never skipped whole."""
        outlets, now = self.table.outlets, trio.current_time()
        slowest = self._slowest()
        blocked = slowest and self._pending() >= backlog.WINDOW * 3 // 4
        if slowest and blocked and patience.is_anyone_starved(outlets, slowest.complete_through):
            for outlet in outlets:
                outlet.held_others += TICK * (self._behind(outlet) >= backlog.WINDOW // 2)
        if any(_wants_more(outlet, now) for outlet in outlets):
            self._release_slow_readers()
        for feed in list(self.table.feeds.values()):
            if patience.is_stuck(feed, now) or feed.held_others >= patience.PATIENCE / 2:
                self._release(feed)

    def _release_slow_readers(self) -> None:
        """A sibling has all that it wants, and its next event would queue behind theirs."""
        slow = [feed for feed in self.table.feeds.values() if feed.lagging >= _LAGGING]
        for branch in list(self.table.branches):
            if branch.lagging >= 2 * _LAGGING:  # so all of its members are slow
                slow += self._tree.dissolve(branch)
        for feed in slow:
            self._release(feed)

    def _release(self, feed: Feed) -> None:
        self._tree.detach(feed)
        self._forget(feed.member)
        idle = max(0.0, patience.idle(feed, trio.current_time()))
        self._released.append(Release(feed.member.key, feed.member.after, idle, feed.held_others))
        self._node.changed.notify()

    def _slowest(self) -> Outlet | None:
        behind = (outlet for outlet in self.table.outlets if outlet.backlog)
        return min(behind, key=lambda outlet: outlet.backlog.oldest_seq, default=None)

    def _behind(self, outlet: Outlet) -> int:
        return self._end - oldest.offset if (oldest := outlet.backlog.oldest) else 0

    def _pending(self) -> int:
        return max(map(self._behind, self.table.outlets), default=0)


def _wants_more(outlet: Outlet, now: float) -> bool:
    """One that has no room says so every period, and says nothing once it has."""
    is_full = outlet.full and now < outlet.last_heard + 1.5 * RECEIPT_PERIOD
    return outlet.attached and not (outlet.backlog or is_full)
