"""The sending end of a relay stream, which serves a group of subscriptions through one relay.

A relay keeps nothing that its sender does not also keep. An event stays in the backlog until every
recipient has it, so any other host can be given the recipients and the backlog, and carry on.
Subscribers drop the duplicates.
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

    def on_report(self, stream: "RelayStream", report: Report) -> None:
        """Called while the backlog still has the events that the report acknowledges."""

    def on_relay_failed(self, stream: "RelayStream") -> None: ...


class RelayStream(Downstream):
    """A group of recipients with one shared backlog. Its relay is one of the hosts they carry."""

    def __init__(self, node: TreeNode, owner: RelayStreamOwner) -> None:
        super().__init__(node, Backlog())
        self.by_key: dict[LeaseKey, Recipient] = {}
        self.by_host: dict[Id, Recipient] = {}  # the recipients that carry a host, by that host
        self.per_peer: Counter[Id] = Counter()  # how many recipients each subscriber has
        self.relay: Contact | None = None  # chosen as late as possible, when the choice is widest
        self.shrunk = False  # it has lost a recipient or a host, and may need a new shape
        self.failures = 0  # of relays in a row, with no progress between
        self._owner = owner

    @property
    def peer(self) -> Contact | None:
        return self.relay

    @property
    def recipients(self) -> Collection[Recipient]:
        return self.by_key.values()

    @property
    def copies(self) -> int:
        """The copies needed of an event that all want. A relay needs one for all of its own."""
        if len(self.per_peer) == len(self.by_key):
            return len(self.by_key)
        return sum(1 if peer in self.by_host else n for peer, n in self.per_peer.items())

    def owed(self, batch: RecordBatch, matching: Sequence[int]) -> Sequence[int]:
        return matching

    def pinned(self) -> Iterable[EventRecord]:
        """Sent records too: a recipient that is released must still find its events in the log."""
        return self.backlog

    def add(self, recipient: Recipient) -> CoverChange:
        self.by_key[recipient.key] = recipient
        self.per_peer[recipient.subscriber.id] += 1
        if recipient.host:
            self.by_host[recipient.host.id] = recipient
        if self._stream:
            self._send_control(self._join(recipient))
        return self.cover.add(recipient.selector)

    def remove(self, recipient: Recipient) -> CoverChange:
        del self.by_key[recipient.key]
        self.shrunk = True
        self.per_peer[peer := recipient.subscriber.id] -= 1
        if not self.per_peer[peer]:
            del self.per_peer[peer]
        if recipient.host:
            self.by_host.pop(recipient.host.id, None)
        return self.cover.remove(recipient.selector)

    def dismiss(self, recipient: Recipient) -> None:
        if self._stream:
            self._send_control(pack(Leave(recipient.key)))

    def set_host(self, recipient: Recipient, host: Contact | None) -> None:
        if recipient.host:
            self.by_host.pop(recipient.host.id, None)
            self.shrunk = True
        recipient.host = host
        if host:
            self.by_host[host.id] = recipient
        if self._stream:
            self._send_control(pack(SetHost(recipient.key, self._owner.usable_host(recipient))))

    def best_relay(self) -> Contact | None:
        """Prefer the host with the most recipients of its own, and then with the widest filter."""
        widest = set(self.cover)
        ranked = sorted(
            self.by_host.items(),
            key=lambda pair: (
                -max(1, self.per_peer[pair[0]]),
                pair[1].selector not in widest,
                pair[1].subscriber.id != pair[0],
            ),
        )
        hosts = (self._owner.usable_host(recipient) for _, recipient in ranked)
        return next(filter(None, hosts), None)

    def restart(self, also_owed: Backlog | None = None) -> None:
        """Start again with the relay that is best now, from the oldest event that is owed."""
        self.interrupt()
        complete_through = self.complete_through
        for recipient in self.recipients:
            recipient.advance(complete_through)
        if also_owed:
            self.backlog = self.backlog.merged(also_owed)
            self.last_queued = self.backlog.queued[-1].seq
        self.backlog.resume(0)
        self.relay, self.silent_for, self.last_progress = None, 0.0, trio.current_time()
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
                if stream.remote.is_host:  # a client may have named a peer that is no host
                    await self._carry(stream)
        await trio.lowlevel.checkpoint_if_cancelled()
        if not self._closing:
            self._owner.on_relay_failed(self)

    async def _carry(self, stream: Stream) -> None:
        self._stream = stream
        self._control = deque(map(self._join, self.recipients))
        async with open_background() as nursery:
            nursery.start_soon(self._send, stream)
            while True:
                report = await stream.receive(Report)
                await trio.lowlevel.checkpoint_if_cancelled()
                self._owner.on_report(self, report)
                await trio.lowlevel.checkpoint_if_cancelled()
                if self.backlog.acknowledge(report.received) or not self.backlog:
                    self.failures = 0
                self._on_reply(full=report.full, stalled=False)

    def _join(self, recipient: Recipient) -> bytes:
        return pack(recipient.as_join(trio.current_time(), self._owner.usable_host(recipient)))

    def _send_control(self, item: bytes) -> None:
        self._control.append(item)
        self._wake.notify()
