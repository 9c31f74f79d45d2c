"""A host's relaying: it serves the members that it is given, and acknowledges for all at once.

It holds at most a window of events, never retries and never skips. A member that it cannot serve
at its siblings' pace goes back up the tree, to the publisher and its log.

All the relaying that one host does.
"""

import math
from collections.abc import Iterable, Sequence

import trio

from ringway.content import check_subject
from ringway.directory import LeaseKey
from ringway.permissions import Permission
from ringway.pubsub.fanout import backlog, backpressure
from ringway.pubsub.fanout.backlog import Backlog
from ringway.pubsub.fanout.direct import SubscriberStream
from ringway.pubsub.fanout.downstream import Downstream, Sender, TreeNode
from ringway.pubsub.fanout.recipient import Recipient
from ringway.pubsub.fanout.relay_quota import RelayQuota
from ringway.pubsub.fanout.table import ForwardingTable
from ringway.pubsub.fanout.tree import MONITOR_INTERVAL, RelayTree, TreeMonitor
from ringway.pubsub.log import RECORD_OVERHEAD, EventRecord, RecordBatch
from ringway.pubsub.protocol import (
    BRANCH,
    PUB,
    RECEIPT_PERIOD,
    Accept,
    Gap,
    Join,
    Leave,
    Origin,
    Published,
    RelayBatch,
    RelayRequest,
    Release,
    Report,
    SetHost,
    publisher_has_gone,
)
from ringway.pubsub.quotas import DOWNSTREAM_COST
from ringway.pubsub.validation import read_batch
from ringway_overlay import codec
from ringway_overlay.errors import Malformed, TooLarge
from ringway_overlay.identity import Id
from ringway_overlay.limits import Busy, Quota
from ringway_overlay.link import Contact
from ringway_overlay.packing import pack, trimmed
from ringway_overlay.rpc import Stream
from ringway_overlay.tasks import open_background

MAX_RECIPIENTS = 50_000

_LAG_TIMEOUT = 2.0


class Relay:
    def __init__(
        self, node: TreeNode, origin: Origin, upstream: Stream, toll: RelayQuota | None
    ) -> None:
        self.received = 0  # events
        self._node = node
        self._toll = toll
        self._tree = RelayTree(self._node, self)
        self.table = self._tree.table
        self._patrol = TreeMonitor(self._tree, self._release_laggards)
        self.origin = origin
        self._upstream = upstream
        self._permission = Permission.shown(upstream.remote.chain, PUB, node.sender.rpc.budgets)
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

    async def on_first_accept(self, feed: SubscriberStream, accept: Accept, offered: float) -> None:
        if feed.recipient.is_served_early_enough(accept, offered):
            self.on_confirmed(feed.recipient)
        else:
            self._release(feed)

    def on_broken(self, feed: SubscriberStream) -> None:
        if feed.ended:
            self._tree.detach(feed)
            self.on_ended(feed.recipient)
        else:
            self._release(feed)

    def on_confirmed(self, recipient: Recipient) -> None:
        recipient.confirmed = True
        self._confirmed.append(recipient.key)
        self._node.changed.notify()

    def on_ended(self, recipient: Recipient, siblings: Iterable[Recipient] = ()) -> None:
        self._forget(recipient)
        self._ended.append(recipient.key)
        self._node.changed.notify()

    def on_released(self, releases: Sequence[tuple[Recipient, Release]], owed: Backlog) -> None:
        for recipient, _ in releases:
            self._forget(recipient)
        self._released += [Release(m.key, m.after, r.idle, r.held_others) for m, r in releases]
        self._node.changed.notify()

    async def _read(self) -> None:
        toll = self._toll
        while True:
            while self._pending() > 2 * backlog.WINDOW:  # more than an honest sender sends
                await self._node.changed.wait()
            await self._upstream.wait_for_room()  # or reports would pile up
            message = await self._upstream.receive_bytes()
            batch = read_batch(message, RelayBatch, self._upstream.charge_for)
            del message
            now = trio.current_time()
            for item in batch:
                match item:
                    case Join():
                        await self._join(item)
                    case Leave(key):
                        if recipient := self.table.recipient(key):
                            self._tree.dismiss(recipient)
                            self._forget(recipient)
                    case SetHost(key, host):
                        if recipient := self.table.recipient(key):
                            self._tree.set_host(recipient, self._unless_ours(host))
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
        if len(self.table) >= MAX_RECIPIENTS:
            raise TooLarge(
                f"a relay serves at most {MAX_RECIPIENTS:,} subscriptions of a publisher"
            )
        if (key := (join.subscriber.id, join.number)) not in self.table:
            if self._toll:
                await self._toll.admit(key, join.interest)
            recipient = Recipient.joining(join, trio.current_time())
            self._permission.require_overlap(recipient.selector.pattern)
            recipient.host = self._unless_ours(recipient.host)
            self._tree.feed(recipient, Backlog())

    def _forget(self, recipient: Recipient) -> None:
        if self._toll:
            self._toll.dismiss(recipient.key, recipient.selector)

    def _unless_ours(self, host: Contact | None) -> Contact | None:
        return host.plain() if host and host.id != self._node.sender.id else None

    def _forward(self, item: Published | Gap, now: float) -> float:
        """Return the time that a client must pay for it, if that is above zero."""
        toll, table, cost = self._toll, self.table, 0.0
        if item.seq <= self._node.last_seq:
            raise Malformed("a branch's events are out of order")
        if isinstance(item, Gap):  # which of the lost events each member wanted, nobody knows
            record = EventRecord.of_gap(Gap(item.seq, None), self._end)
            for outlet in table.outlets:
                if any(recipient.after < item.seq for recipient in outlet.recipients):
                    outlet.queue([record])
            cost = len(table) * DOWNSTREAM_COST
        else:
            check_subject(item.subject)
            if not self._permission.unlimited:
                self._permission.require_event(item.subject, item.attributes)
            record = EventRecord(item.seq, now, self._end, trimmed(pack(item)))
            run = RecordBatch([record], [item.subject], [item.attributes])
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
        if (
            slowest
            and blocked
            and backpressure.is_anyone_starved(outlets, slowest.complete_through)
        ):
            for outlet in outlets:
                outlet.held_others += MONITOR_INTERVAL * (
                    self._behind(outlet) >= backlog.WINDOW // 2
                )
        if any(_wants_more(outlet, now) for outlet in outlets):
            self._release_slow_readers()
        for feed in list(self.table.feeds.values()):
            if (
                backpressure.is_stuck(feed, now)
                or feed.held_others >= backpressure.SLOW_TIMEOUT / 2
            ):
                self._release(feed)

    def _release_slow_readers(self) -> None:
        """A sibling has all that it wants, and its next event would queue behind theirs."""
        slow = [feed for feed in self.table.feeds.values() if feed.lagging >= _LAG_TIMEOUT]
        for branch in list(self.table.branches):
            if branch.lagging >= 2 * _LAG_TIMEOUT:  # so all of its members are slow
                slow += self._tree.dissolve(branch)
        for feed in slow:
            self._release(feed)

    def _release(self, feed: SubscriberStream) -> None:
        self._tree.detach(feed)
        self._forget(feed.recipient)
        idle = max(0.0, backpressure.idle(feed, trio.current_time()))
        self._released.append(
            Release(feed.recipient.key, feed.recipient.after, idle, feed.held_others)
        )
        self._node.changed.notify()

    def _slowest(self) -> Downstream | None:
        behind = (outlet for outlet in self.table.outlets if outlet.backlog)
        return min(behind, key=lambda outlet: outlet.backlog.oldest_seq, default=None)

    def _behind(self, outlet: Downstream) -> int:
        return self._end - oldest.offset if (oldest := outlet.backlog.oldest) else 0

    def _pending(self) -> int:
        return max(map(self._behind, self.table.outlets), default=0)


def _wants_more(outlet: Downstream, now: float) -> bool:
    """One that has no room says so every period, and says nothing once it has."""
    is_full = outlet.full and now < outlet.last_heard + 1.5 * RECEIPT_PERIOD
    return outlet.attached and not (outlet.backlog or is_full)


MAX_RELAYS = 1024  # for hosts
MAX_PER_TENANT = 512
MAX_PENDING = 128 << 20  # bytes of one tenant's events that are not acknowledged


class RelayServer:
    def __init__(self, sender: Sender) -> None:
        self._sender = sender
        self._relays: dict[Relay, None] = {}
        self._upstreams: dict[Id, Stream] = {}  # by publisher
        self._for_clients = Quota(MAX_PER_TENANT, 4 * MAX_PER_TENANT)
        self._pending = Quota(MAX_PENDING, 4 * MAX_PENDING)
        self._received_before = 0  # by relays that have ended
        sender.rpc.serve_stream(BRANCH, self._on_recruit)

    @property
    def events_received(self) -> int:
        return self._received_before + sum(relay.received for relay in self._relays)

    @property
    def tables(self) -> list[ForwardingTable]:
        return [relay.table for relay in self._relays]

    def table_for(self, publisher: Id) -> ForwardingTable | None:
        return next((r.table for r in reversed(self._relays) if r.origin.id == publisher), None)

    def close(self) -> None:
        """Have every sender find another relay now."""
        self._sender.rpc.withdraw(BRANCH)
        for upstream in list(self._upstreams.values()):
            upstream.interrupt()

    async def _on_recruit(self, stream: Stream, request: RelayRequest) -> None:
        origin = Origin.of(stream.remote, request.origin)
        tenant = request.tenant if request.origin else stream.remote.chain.tenant
        if former := self._upstreams.get(origin.id):  # a host has one place in a publisher's tree
            former.interrupt()
        elif tenant and not self._for_clients.allows(tenant, 1):
            raise Busy("a host relays for no more of this ticket's publishers")
        elif not tenant and len(self._relays) - self._for_clients.used >= MAX_RELAYS:
            raise TooLarge(f"a host relays for at most {MAX_RELAYS:,} other hosts")
        toll = RelayQuota(self._sender, tenant, self._pending) if tenant else None
        relay = Relay(TreeNode(self._sender, origin, tenant), origin, stream, toll)
        self._relays[relay], self._upstreams[origin.id] = None, stream
        try:
            with self._for_clients.counting(tenant):
                await relay.run()
        finally:
            del self._relays[relay]
            if self._upstreams.get(origin.id) is stream:
                del self._upstreams[origin.id]
            self._received_before += relay.received
