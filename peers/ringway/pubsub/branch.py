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

from ringway.content import Change
from ringway.directory import LeaseKey
from ringway.pubsub.backlog import Backlog
from ringway.pubsub.log import Record, Run
from ringway.pubsub.member import Member
from ringway.pubsub.outlet import Node, Outlet
from ringway.pubsub.protocol import BRANCH, Leave, Recruit, Report, Sponsor
from ringway_overlay.errors import Error
from ringway_overlay.identity import Id
from ringway_overlay.link import Contact, Stream
from ringway_overlay.packing import pack
from ringway_overlay.world import open_background


class BranchOwner(Protocol):
    def usable_host(self, member: Member) -> Contact | None: ...

    def on_report(self, branch: "Branch", report: Report) -> None:
        """The backlog still has all that the report acknowledges."""

    def on_relay_failed(self, branch: "Branch") -> None: ...


class Branch(Outlet):
    def __init__(self, node: Node, owner: BranchOwner) -> None:
        super().__init__(node, Backlog())
        self.roster: dict[LeaseKey, Member] = {}
        self.sponsors: dict[Id, Member] = {}  # the members that carry a host, by that host
        self.per_peer: Counter[Id] = Counter()  # how many members each subscriber has
        self.relay: Contact | None = None  # chosen as late as can be, among the most members
        self.shrunk = False  # it has lost a member or a host, and may need a new shape
        self.failures = 0  # of relays, since one last got anywhere
        self._owner = owner

    @property
    def peer(self) -> Contact | None:
        return self.relay

    @property
    def members(self) -> Collection[Member]:
        return self.roster.values()

    @property
    def copies(self) -> int:
        """Of an event that all members want. A host needs only one for all of its own."""
        if len(self.per_peer) == len(self.roster):
            return len(self.roster)
        return sum(1 if peer in self.sponsors else n for peer, n in self.per_peer.items())

    def owed(self, run: Run, matching: Sequence[int]) -> Sequence[int]:
        return matching

    def pinned(self) -> Iterable[Record]:
        """What was sent too: a member that comes back must not find its events forgotten."""
        return self.backlog

    def add(self, member: Member) -> Change:
        self.roster[member.key] = member
        self.per_peer[member.subscriber.id] += 1
        if member.host:
            self.sponsors[member.host.id] = member
        if self._stream:
            self._order(self._join(member))
        return self.cover.add(member.selector)

    def remove(self, member: Member) -> Change:
        del self.roster[member.key]
        self.shrunk = True
        self.per_peer[peer := member.subscriber.id] -= 1
        if not self.per_peer[peer]:
            del self.per_peer[peer]
        if member.host:
            self.sponsors.pop(member.host.id, None)
        return self.cover.remove(member.selector)

    def dismiss(self, member: Member) -> None:
        if self._stream:
            self._order(pack(Leave(member.key)))

    def set_host(self, member: Member, host: Contact | None) -> None:
        if member.host:
            self.sponsors.pop(member.host.id, None)
            self.shrunk = True
        member.host = host
        if host:
            self.sponsors[host.id] = member
        if self._stream:
            self._order(pack(Sponsor(member.key, self._owner.usable_host(member))))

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
        return next(filter(None, (self._owner.usable_host(member) for _, member in ranked)), None)

    def restart(self, also_owed: Backlog | None = None) -> None:
        """Begin again with the relay that is best now, from the oldest event that is owed."""
        self.interrupt()
        complete_through = self.complete_through
        for member in self.members:
            member.advance(complete_through)
        if also_owed:
            self.backlog = self.backlog.merged(also_owed)
            self.last_queued = self.backlog.queued[-1].seq
        self.backlog.resume(0)
        self.relay, self.unheard, self.last_progress = None, 0.0, trio.current_time()
        self.start()

    async def _run(self) -> None:
        self.relay = self.best_relay()
        if self.relay:
            request = Recruit(self._node.origin, self._node.tenant)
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
        self._orders = deque(map(self._join, self.members))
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

    def _join(self, member: Member) -> bytes:
        return pack(member.as_join(trio.current_time(), self._owner.usable_host(member)))

    def _order(self, order: bytes) -> None:
        self._orders.append(order)
        self._wake.notify()
