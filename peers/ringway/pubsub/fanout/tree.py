"""One level of a relay tree: a publisher or a relay, and the subscriptions that it answers for.

Past the fan-out, the level groups its recipients into relay streams, and each relay does the same
with its group. The invariant is that every recipient has exactly one downstream here, whose backlog
holds all that the recipient is owed and has not acknowledged. Each change below moves recipients
and backlog together, with no `await` between, so that no event is lost in the move.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NoReturn, Protocol

import trio

from ringway.pubsub.fanout import backpressure, placement
from ringway.pubsub.fanout.backlog import Backlog
from ringway.pubsub.fanout.direct import SubscriberStream, SubscriberStreamOwner
from ringway.pubsub.fanout.downstream import TreeNode
from ringway.pubsub.fanout.placement import PlacementOption
from ringway.pubsub.fanout.recipient import Recipient
from ringway.pubsub.fanout.relayed import RelayStream
from ringway.pubsub.fanout.table import ForwardingTable
from ringway.pubsub.protocol import Release, Report
from ringway_overlay.identity import Id
from ringway_overlay.link import Contact
from ringway_overlay.tasks import ExpiringSet, Signal

MONITOR_INTERVAL = 0.5  # seconds between checks of the downstreams, while any of them owes a reply

_MAX_RELAY_FAILURES = 3  # in a row, after which a group's recipients are served directly
_FAILED_RELAY_TIMEOUT = 60.0  # seconds for which a relay that failed is not used again


_Target = SubscriberStream | RelayStream  # what a recipient can be grouped with


class TreeOwner(SubscriberStreamOwner, Protocol):
    """Is told what relays report. Recipients that ended or were released have left the tree."""

    def on_confirmed(self, recipient: Recipient) -> None: ...

    def on_ended(self, recipient: Recipient, siblings: Iterable[Recipient] = ()) -> None: ...

    def on_released(self, releases: Mapping[Recipient, Release], owed: Backlog) -> None: ...


class RelayTree:
    """Shapes one level: it groups recipients, replaces failed relays, and dissolves groups."""

    def __init__(self, node: TreeNode, owner: TreeOwner) -> None:
        self.table = ForwardingTable()
        self._node = node
        self._owner = owner
        self._fan_out = node.sender.trees.fan_out
        self._failed_relays = ExpiringSet[Id](_FAILED_RELAY_TIMEOUT)

    def add_direct(
        self, recipient: Recipient, backlog: Backlog, *, direct_for: float | None = None
    ) -> SubscriberStream:
        """Serve a recipient directly. `balance` may move it, though not within `direct_for`."""
        stream = SubscriberStream(self._node, recipient, backlog, self._owner)
        if direct_for is not None:
            stream.direct_until = trio.current_time() + direct_for
        self.table.add_direct(stream)
        stream.start()
        return stream

    def take_back(self, recipients: Sequence[Recipient], owed: Backlog) -> list[SubscriberStream]:
        """Serve recipients directly, each with its part of the backlog that they shared."""
        shares = owed.divided([(recipient.selector, recipient.after) for recipient in recipients])
        return [
            self.add_direct(*each, direct_for=0) for each in zip(recipients, shares, strict=True)
        ]

    def dismiss(self, recipient: Recipient) -> None:
        """Cleanly remove a recipient that is owed nothing more."""
        if relayed := self.table.relay_stream_of(recipient):
            relayed.dismiss(recipient)
            self.table.remove_from(relayed, [recipient])
        else:
            self.table.remove_direct(direct := self.table.direct[recipient.key])
            direct.close()

    def set_host(self, recipient: Recipient, host: Contact | None) -> None:
        if stream := self.table.relay_stream_of(recipient):
            stream.set_host(recipient, host)
        else:
            recipient.host = host

    def detach(self, stream: SubscriberStream) -> None:
        stream.interrupt()
        stream.recipient.advance(stream.complete_through)
        self.table.remove_direct(stream)

    def balance(self) -> None:
        """Group the newest direct streams until the fan-out holds, as far as hosts can relay."""
        for relayed in [each for each in self.table.relayed if each.shrunk]:
            self._reshape(relayed)
        if len(self.table) <= self._fan_out:
            return
        now, me = trio.current_time(), self._node.sender.id
        streams = [s for s in self.table.direct.values() if s.peer.id != me and s.may_move(now)]
        staying = max(0, self._fan_out - len(self.table.relayed))
        targets: list[_Target] = [*self.table.relayed, *streams[:staying]]
        movers = sorted(streams[staying:], key=lambda each: not self.usable_host(each.recipient))
        for moved, direct in enumerate(movers):
            if not self._place(direct, targets, len(targets) + len(movers) - moved):
                return

    def dissolve(self, stream: RelayStream) -> list[SubscriberStream]:
        """Remove a relay stream, and serve its recipients directly."""
        stream.interrupt()
        self.table.remove_relayed(stream)
        for recipient in stream.recipients:
            recipient.advance(stream.complete_through)
        self._node.changed.notify()
        return self.take_back(list(stream.recipients), stream.backlog)

    def usable_host(self, recipient: Recipient) -> Contact | None:
        host = recipient.host
        if host and host.id in self._failed_relays:
            return None
        return host if host and host.id != self._node.sender.id else None

    def on_relay_failed(self, stream: RelayStream) -> None:
        if stream.relay:
            self._failed_relays.add(stream.relay.id)
        stream.failures += 1
        if stream.failures < _MAX_RELAY_FAILURES and stream.best_relay():
            stream.restart()
        else:
            self.dissolve(stream)

    def on_report(self, stream: RelayStream, report: Report) -> None:
        by_key = stream.by_key
        self._node.delivered += report.delivered
        self._node.reached += report.reached
        for key in report.confirmed:
            if recipient := by_key.get(key):
                self._owner.on_confirmed(recipient)
        for key in report.ended:
            if recipient := by_key.get(key):
                self.table.remove_from(stream, [recipient])
                self._owner.on_ended(recipient, stream.recipients)
        releases = {by_key[each.key]: each for each in report.released if each.key in by_key}
        if releases:
            for recipient, release in releases.items():
                recipient.advance(max(release.after, stream.complete_through))
            self.table.remove_from(stream, releases)
            self._owner.on_released(releases, stream.backlog)
            stream.held_others = 0.0
        if report.ended or releases:
            stream.backlog.acknowledge(report.received)
            self.balance()

    def _place(self, stream: SubscriberStream, targets: list[_Target], downstreams: int) -> bool:
        """Move a direct stream's recipient in with a target, which becomes a relay stream."""
        own = (n for n, target in enumerate(targets) if _has_own_relay(target, stream.recipient))
        if (index := next(own, None)) is None:
            groups = [self._group(target, stream.recipient) for target in targets]
            index = placement.choose(groups, downstreams, self._fan_out)
        if index is None:
            return False
        if isinstance(target := targets[index], SubscriberStream):
            first, target = target, RelayStream(self._node, self)
            targets[index] = target
            self._move(first, target)
        self._move(stream, target)
        return True

    def _move(self, direct: SubscriberStream, relayed: RelayStream) -> None:
        self.detach(direct)
        if direct.backlog or not relayed.recipients:  # else the relay only has to be told
            relayed.restart(direct.backlog)
        self.table.add_to(relayed, direct.recipient)

    def _group(self, target: _Target, newcomer: Recipient) -> PlacementOption:
        if isinstance(target, RelayStream):
            copies, hosts = target.copies, len(target.by_host)
        else:
            copies, hosts = 1, bool(self.usable_host(target.recipient))
        hosts += bool(self.usable_host(newcomer))
        # A gap in a shared backlog would stand for the newcomer's events too.
        usable = 0 if target.backlog.has_gap else hosts
        widening = target.cover.widening(newcomer.selector)
        return PlacementOption(copies + 1, usable, widening)

    def _reshape(self, relayed: RelayStream) -> None:
        """Adjust a relay stream that has lost recipients or hosts."""
        table = self.table
        flat = len(table.direct) + len(table.relayed) - 1 + len(relayed.recipients)
        if len(relayed.recipients) <= 1 or flat <= self._fan_out or not relayed.by_host:
            self.dissolve(relayed)
            return
        if relayed.relay and relayed.relay.id not in relayed.by_host:
            relayed.restart()  # that host is no longer ours to use
        hosts = 1 + sum(len(each.by_host) for each in table.relayed)
        hosts += sum(bool(direct.recipient.host) for direct in table.direct.values())
        copies = len(table.direct) + sum(each.copies for each in table.relayed)
        group, level = (relayed.copies, len(relayed.by_host)), (copies, hosts)
        if excess := placement.excess(group, level, self._fan_out):
            others = (r for r in relayed.recipients if r.subscriber.id not in relayed.by_host)
            spare = [recipient for recipient in others if not recipient.host][-excess:]
            for recipient in spare:
                recipient.advance(relayed.complete_through)
                relayed.dismiss(recipient)
            table.remove_from(relayed, spare)
            self.take_back(spare, relayed.backlog)
        relayed.shrunk = False


def _has_own_relay(target: _Target, newcomer: Recipient) -> bool:
    """Whether the newcomer's own peer can relay for the target, and so needs no further copy."""
    peer = newcomer.subscriber.id
    if target.backlog.has_gap:
        return False
    if isinstance(target, RelayStream):
        return peer in target.by_host
    return bool(target.recipient.host and target.recipient.host.id == peer)


class TreeMonitor:
    """Watches a level's downstreams while any owes a reply, and replaces relays that are stuck."""

    def __init__(self, tree: RelayTree, on_tick: Callable[[], None] = lambda: None) -> None:
        self.wake = Signal()
        self._tree = tree
        self._on_tick = on_tick

    async def run(self) -> NoReturn:
        table = self._tree.table
        while True:
            if not any(downstream.awaits_reply for downstream in table.downstreams):
                await self.wake.wait()
            await trio.sleep(MONITOR_INTERVAL)
            for downstream in table.downstreams:
                downstream.tick(MONITOR_INTERVAL)
            for stream in list(table.relayed):
                self._check(stream)
            self._on_tick()
            self._tree.balance()

    def _check(self, relayed: RelayStream) -> None:
        """A relay stream is slow either because of its relay, or because all its recipients are.

        A relay releases a recipient that holds up its siblings, but cannot see the other groups.
        """
        too_slow = relayed.held_others >= backpressure.SLOW_TIMEOUT
        if too_slow and relayed.full:
            for direct in self._tree.dissolve(relayed):
                direct.held_others = backpressure.MAX_INHERITED_DELAY
        elif too_slow or backpressure.is_stuck(relayed, trio.current_time()):
            relayed.held_others = 0.0
            self._tree.on_relay_failed(relayed)
