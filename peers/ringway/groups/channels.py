"""One member's streams to the others, and the failure detector that watches them.

A channel goes one way, and is dialled when there is first something to send. If its stream breaks,
it is dialled again, and begins with all that the other member may have missed. So a new ticket or a
new address costs no view change. A member makes only a few new links at a time, since a hundred
that all dialled each other at once would use up the handshakes that hosts forward for one ticket.

The link acknowledges whatever is written, and a member that acknowledges nothing for a while is
suspected. So that silence is noticed in an idle group too, each member probes the next in the view.
That takes one link for each member, where probing all would take one for each pair.
"""

import contextlib
import functools
import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field

import trio

from ringway.groups.core.messages import Seat
from ringway.groups.protocol import CHANNEL, GroupKey, OpenChannel
from ringway.service import PeerContext
from ringway_overlay.errors import Error
from ringway_overlay.rpc import Stream
from ringway_overlay.tasks import Backoff

# Silence is counted in checks and not in seconds, so that a stall of our own process is one check.
CHECK_INTERVAL = 0.25
_SILENCE_TIMEOUT = 2.0
_LINK_TIMEOUTS = 5  # for which a member may be silent, if that is longer
_FIRST_DIAL_TIMEOUT = 5.0  # to the member that we probe. A handshake may need a host's help
_CROWDED_DIAL_TIMEOUT = 30.0  # to any other, as all members may be dialling each other at once
_DIALS_AT_ONCE = 3
_FIRST_REDIAL, _LONGEST_REDIAL = 0.05, 1.0


@dataclass(eq=False)
class _Channel:
    seat: Seat
    stream: Stream | None = None
    was_accepted: bool = False
    written_at: float = -math.inf
    silent_checks: int = 0
    scope: trio.CancelScope = field(default_factory=trio.CancelScope)


class Channels:
    def __init__(
        self,
        context: PeerContext,
        nursery: trio.Nursery,
        group: GroupKey,
        token: bytes,
        missed_by: Callable[[bytes], Iterable[bytes]],
    ) -> None:
        self.suspects: list[bytes] = []
        self._context, self._nursery = context, nursery
        self._opening = functools.partial(OpenChannel, group, token)
        self._token, self._missed_by = token, missed_by
        self._others: dict[bytes, Seat] = {}  # in the order of the view, from the next after us
        self._channels: dict[bytes, _Channel] = {}
        self._unopened: set[bytes] = set()  # members for which there is something to send
        self._checked_at = -math.inf

    def set_members(self, members: list[Seat]) -> None:
        place = [seat.token for seat in members].index(self._token)
        self._others = {seat.token: seat for seat in members[place + 1 :] + members[:place]}
        for token in [token for token in self._channels if token not in self._others]:
            self._channels.pop(token).scope.cancel()
        self._unopened &= self._others.keys()

    def send(self, batches: Mapping[bytes, list[bytes]]) -> None:
        """Nothing waits here for room, since the window bounds what a member has to send."""
        for token, messages in batches.items():
            if channel := self._channels.get(token):
                self._write(channel, messages)
            elif token in self._others:
                self._unopened.add(token)
        self._open_some()

    def check(self) -> None:
        """Bring `suspects` up to date, and probe. Call it once in each `CHECK_INTERVAL`."""
        before, self._checked_at = self._checked_at, trio.current_time()
        for channel in self._channels.values():
            heard = channel.stream.last_heard if channel.stream else -math.inf
            is_silent = not channel.stream or heard < min(channel.written_at, before)
            channel.silent_checks = channel.silent_checks + 1 if is_silent else 0
        probed = self._probe(before)
        self.suspects = [t for t, c in self._channels.items() if self._is_suspect(c, t in probed)]

    def _probe(self, before: float) -> set[bytes]:
        """The next member, and past a suspect also the one that it was to probe."""
        probed = set[bytes]()
        for token in self._others:
            channel = self._channels.get(token) or self._open(token)
            probed.add(token)
            if channel.stream and channel.written_at <= channel.stream.last_heard < before:
                self._write(channel, [b""])
            if token not in self.suspects:
                break
        return probed

    def _is_suspect(self, channel: _Channel, is_probed: bool) -> bool:
        if channel.was_accepted:
            timeout = _SILENCE_TIMEOUT
        else:
            timeout = _FIRST_DIAL_TIMEOUT if is_probed else _CROWDED_DIAL_TIMEOUT
        silence = channel.silent_checks * CHECK_INTERVAL
        link_timeout = self._context.endpoint.timeout
        return silence >= timeout and (
            not channel.stream or silence >= _LINK_TIMEOUTS * link_timeout(channel.seat.contact.id)
        )

    def _write(self, channel: _Channel, messages: list[bytes]) -> None:
        if channel.stream and not channel.stream.error:
            channel.written_at = trio.current_time()
            channel.stream.send_nowait(*messages)

    def _open_some(self) -> None:
        """Each member begins with the next in the view, so that two seldom dial each other."""
        if self._unopened:
            dials = sum(not channel.was_accepted for channel in self._channels.values())
            for token in [token for token in self._others if token in self._unopened]:
                is_linked = self._context.rpc.is_linked(self._others[token].contact.id)
                if is_linked or dials < _DIALS_AT_ONCE:
                    self._open(token)
                    dials += not is_linked

    def _open(self, token: bytes) -> _Channel:
        self._unopened.discard(token)
        channel = self._channels[token] = _Channel(self._others[token])
        self._nursery.start_soon(self._maintain, channel)
        return channel

    async def _maintain(self, channel: _Channel) -> None:
        new_backoff = functools.partial(
            Backoff, self._context.world.random, _FIRST_REDIAL, _LONGEST_REDIAL
        )
        backoff = new_backoff()
        with channel.scope:
            while True:
                with contextlib.suppress(Error):
                    await self._converse(channel)
                if channel.stream:
                    channel.stream, backoff = None, new_backoff()
                await backoff.wait()

    async def _converse(self, channel: _Channel) -> None:
        """The member accepts the stream with an empty message, and sends no other."""
        rpc, seat = self._context.rpc, channel.seat
        with await rpc.open_stream(seat.contact, CHANNEL, self._opening(seat.token)) as stream:
            await stream.receive_bytes(0)
            if seat.token in self._others:
                channel.stream, channel.was_accepted = stream, True
                self._write(channel, [*self._missed_by(seat.token)])
                self._open_some()
                await stream.receive_bytes(0)
