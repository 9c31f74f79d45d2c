"""The sender's end of a branch: a group of subscriptions, served through one relay.

A relay keeps nothing that its sender does not. An event stays in the backlog until every member
has it, so any other host can be given the members and the backlog, and carry on. Subscribers drop
what they have had already.
"""

import contextlib
from collections import Counter, deque
from collections.abc import Collection, Iterable, Sequence
from typing import Protocol

import trio

from ringway.content import CoverChange
from ringway.directory import LeaseKey
from ringway.pubsub.fanout.backlog import Backlog
from ringway.pubsub.fanout.downstream import Downstream, TreeNode
from ringway.pubsub.fanout.recipient import Recipient
from ringway.pubsub.log import EventRecord, RecordBatch
from ringway.pubsub.protocol import BRANCH, Leave, RelayRequest, Report, SetHost
from ringway_overlay.errors import Error
from ringway_overlay.identity import Id
from ringway_overlay.link import Contact
from ringway_overlay.packing import pack
from ringway_overlay.rpc import Stream
from ringway_overlay.tasks import open_background


class RelayStreamOwner(Protocol):
    def usable_host(self, recipient: Recipient) -> Contact | None: ...

    def on_report(self, branch: "RelayStream", report: Report) -> None:
        """The backlog still has all that the report acknowledges."""

    def on_relay_failed(self, branch: "RelayStream") -> None: ...


class RelayStream(Downstream):
    def __init__(self, node: TreeNode, owner: RelayStreamOwner) -> None:
        super().__init__(node, Backlog())
        self.roster: dict[LeaseKey, Recipient] = {}
        self.sponsors: dict[Id, Recipient] = {}  # the members that carry a host, by that host
        self.per_peer: Counter[Id] = Counter()  # how many members each subscriber has
        self.relay: Contact | None = None  # chosen as late as can be, among the most members
        self.shrunk = False  # it has lost a member or a host, and may need a new shape
        self.failures = 0  # of relays, since one last got anywhere
        self._owner = owner

    @property
    def peer(self) -> Contact | None:
        return self.relay

    @property
    def recipients(self) -> Collection[Recipient]:
        return self.roster.values()

    @property
    def copies(self) -> int:
        """Of an event that all members want. A host needs only one for all of its own."""
        if len(self.per_peer) == len(self.roster):
            return len(self.roster)
        return sum(1 if peer in self.sponsors else n for peer, n in self.per_peer.items())

    def owed(self, run: RecordBatch, matching: Sequence[int]) -> Sequence[int]:
        return matching

    def pinned(self) -> Iterable[EventRecord]:
        """What was sent too: a member that comes back must not find its events forgotten."""
        return self.backlog

    def add(self, recipient: Recipient) -> CoverChange:
        self.roster[recipient.key] = recipient
        self.per_peer[recipient.subscriber.id] += 1
        if recipient.host:
            self.sponsors[recipient.host.id] = recipient
        if self._stream:
            self._order(self._join(recipient))
        return self.cover.add(recipient.selector)

    def remove(self, recipient: Recipient) -> CoverChange:
        del self.roster[recipient.key]
        self.shrunk = True
        self.per_peer[peer := recipient.subscriber.id] -= 1
        if not self.per_peer[peer]:
            del self.per_peer[peer]
        if recipient.host:
            self.sponsors.pop(recipient.host.id, None)
        return self.cover.remove(recipient.selector)

    def dismiss(self, recipient: Recipient) -> None:
        if self._stream:
            self._order(pack(Leave(recipient.key)))

    def set_host(self, recipient: Recipient, host: Contact | None) -> None:
        if recipient.host:
            self.sponsors.pop(recipient.host.id, None)
            self.shrunk = True
        recipient.host = host
        if host:
            self.sponsors[host.id] = recipient
        if self._stream:
            self._order(pack(SetHost(recipient.key, self._owner.usable_host(recipient))))

    def best_relay(self) -> Contact | None:
        """Best is a host with several of the members, or else the widest filter for itself."""
        widest = set(self.cover)
        ranked = sorted(
            self.sponsors.items(),
            key=lambda pair: (
                -max(1, self.per_peer[pair[0]]),
                pair[1].selector not in widest,
                pair[1].subscriber.id != pair[0],
            ),
        )
        return next(
            filter(None, (self._owner.usable_host(recipient) for _, recipient in ranked)), None
        )

    def restart(self, also_owed: Backlog | None = None) -> None:
        """Begin again with the relay that is best now, from the oldest event that is owed."""
        self.interrupt()
        complete_through = self.complete_through
        for recipient in self.recipients:
            recipient.advance(complete_through)
        if also_owed:
            self.backlog = self.backlog.merged(also_owed)
            self.last_queued = self.backlog.queued[-1].seq
        self.backlog.resume(0)
        self.relay, self.unheard, self.last_progress = None, 0.0, trio.current_time()
        self.start()

    async def _run(self) -> None:
        self.relay = self.best_relay()
        if self.relay:
            request = RelayRequest(self._node.origin, self._node.tenant)
            with (
                contextlib.suppress(Error),
                await self._open(self.relay, BRANCH, request) as stream,
            ):
                await trio.lowlevel.checkpoint_if_cancelled()
                if stream.remote.is_host:  # it may be a client's word that it is one
                    await self._carry(stream)
        await trio.lowlevel.checkpoint_if_cancelled()
        if not self._closing:
            self._owner.on_relay_failed(self)

    async def _carry(self, stream: Stream) -> None:
        self._stream = stream
        self._orders = deque(map(self._join, self.recipients))
        async with open_background() as nursery:
            nursery.start_soon(self._send, stream)
            while True:
                report = await stream.receive(Report)
                await trio.lowlevel.checkpoint_if_cancelled()
                self._owner.on_report(self, report)
                await trio.lowlevel.checkpoint_if_cancelled()
                if self.backlog.acknowledge(report.received) or not self.backlog:
                    self.failures = 0
                self._on_answer(full=report.full, stalled=False)

    def _join(self, recipient: Recipient) -> bytes:
        return pack(recipient.as_join(trio.current_time(), self._owner.usable_host(recipient)))

    def _order(self, order: bytes) -> None:
        self._orders.append(order)
        self._wake.notify()
