"""The channels between hosts, which all their groups share, and who is in reach over them.

A channel is one stream. It carries the messages of every group that two hosts have in common, and
all that is waiting goes in one message. An idle channel costs a link's keepalive, whatever the
number of groups. The core sends nothing twice unless it is told to, so both ends report the end of
a stream as a break, and the next stream as a return.

Silence is noticed on demand, as nothing is sent to a timetable. Every message is acknowledged by
the link, and a host that acknowledges nothing for about half a second is out of reach. To `probe`
a host is to send it an empty message.
"""

import contextlib
import functools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Protocol

import trio

from ringway.raft.protocol import CHANNEL, Envelope
from ringway.service import HostContext
from ringway_overlay import packing
from ringway_overlay.errors import Error, Unavailable
from ringway_overlay.identity import Id
from ringway_overlay.link import Contact
from ringway_overlay.link.contact import MAX_ADDRESSES
from ringway_overlay.rpc import Stream
from ringway_overlay.tasks import Signal, jittered

# Silence is counted in checks and not in seconds, so that a stall of our own process is one check.
_SILENT_CHECKS = 5
_LEAST_CHECK_INTERVAL = 0.1  # or one timeout of the link, if that is longer

_LEAST_DIAL_TIMEOUT, _DIAL_ACK_TIMEOUTS = 1.0, 6  # a dial lasts the longer of the two
_FIRST_REDIAL, _LONGEST_REDIAL = 0.1, 120.0  # a host that restarts dials us, so these can be long
_HURRY_INTERVAL = 1.0  # at least, between two dials that `hurry` brings forward
_LINK_CHECK_INTERVAL = 5.0  # between looks for a link to a host that is out of reach
_UNNEEDED_TIMEOUT = 30.0  # after which a channel that served an election is closed
_MESSAGE_BYTES = 1 << 20  # past which further envelopes go in another message

_EMPTY = packing.pack([])
_ENVELOPES = list[Envelope]


class TransportOwner(Protocol):
    def on_envelopes(self, host: Id, envelopes: list[Envelope]) -> None: ...

    def on_link(self, host: Id, *, is_up: bool) -> None: ...

    def needs(self, host: Id) -> bool:
        """Whether some group has to know if the host is in reach."""


@dataclass(eq=False)
class _HostChannel:
    host: Id
    addresses: tuple[str, ...] = ()
    streams: list[Stream] = field(default_factory=list)  # two, if both ends dialled at once
    outbox: list[Envelope] = field(default_factory=list)
    down_since: float | None = None  # a host is taken to be in reach until a dial fails
    last_sent: float = -math.inf
    last_dialled: float = -math.inf
    is_checked: bool = False  # a timer is looking for an acknowledgement
    changed: Signal = field(default_factory=Signal)


class Transport:
    def __init__(self, context: HostContext, owner: TransportOwner) -> None:
        self.taps: list[Callable[[Id, Envelope], None]] = []  # each sees all that is sent
        self._context, self._owner = context, owner
        self._channels: dict[Id, _HostChannel] = {}
        self._unflushed: dict[_HostChannel, None] = {}
        self._is_suspended = False
        context.rpc.serve_stream(CHANNEL, self._accept)

    def contact_of(self, host: Id) -> Contact | None:
        if host == self._context.me.id:
            return self._context.me
        channel = self._channels.get(host)
        return Contact(host, channel.addresses) if channel and channel.streams else None

    def down_since(self, host: Id) -> float | None:
        return channel.down_since if (channel := self._channels.get(host)) else None

    def is_sending_to(self, host: Id) -> bool:
        channel = self._channels.get(host)
        return bool(channel and channel.streams and not channel.streams[0].drained)

    def connect(self, host: Contact) -> None:
        """Keep a channel to a host while it is needed, and try these addresses too."""
        if host.id == self._context.me.id or self._context.is_closed:
            return
        channel = self._channel_to(host.id)
        if not channel.streams and not {*host.addresses} <= {*channel.addresses}:
            addresses = dict.fromkeys(host.addresses + channel.addresses)
            channel.addresses = tuple(addresses)[:MAX_ADDRESSES]
            channel.changed.notify()

    def send(self, host: Id, envelope: Envelope) -> None:
        """It leaves at the next `flush`, or is lost if the host is out of reach."""
        if (channel := self._channels.get(host)) and channel.down_since is None:
            for tap in self.taps:
                tap(host, envelope)
            channel.outbox.append(envelope)
            self._unflushed[channel] = None

    def flush(self) -> None:
        channels, self._unflushed = self._unflushed, {}
        for channel in channels:
            if channel.streams and channel.outbox:
                envelopes, channel.outbox = channel.outbox, []
                self._write(channel, *_in_messages(envelopes))

    def probe(self, host: Id) -> None:
        if (channel := self._channels.get(host)) and channel.streams and not channel.is_checked:
            self._write(channel, _EMPTY)

    def hurry(self, host: Id) -> None:
        """Dial a host that is out of reach now, as somebody is waiting."""
        channel = self._channels.get(host)
        if channel and trio.current_time() > channel.last_dialled + _HURRY_INTERVAL:
            channel.changed.notify()

    def hurry_if_linked(self) -> None:
        """The overlay may have found a host again that we have not dialled for minutes."""
        for host, channel in self._channels.items():
            if channel.down_since is not None and self._context.rpc.is_linked(host):
                self.hurry(host)

    def suspend(self) -> None:
        """Be out of everyone's reach, so that the groups go on as if this host were down."""
        self._is_suspended = True
        for channel in list(self._channels.values()):
            self._break(channel)

    def resume(self) -> None:
        self._is_suspended = False
        for channel in self._channels.values():
            channel.changed.notify()

    def _channel_to(self, host: Id) -> _HostChannel:
        if not (channel := self._channels.get(host)):
            channel = self._channels[host] = _HostChannel(host)
            self._context.start(functools.partial(self._maintain, channel))
        return channel

    async def _maintain(self, channel: _HostChannel) -> None:
        pause = _FIRST_REDIAL
        while channel.streams or channel.outbox or self._owner.needs(channel.host):
            if channel.streams or await self._dial(channel):
                pause = _FIRST_REDIAL
                while channel.streams:
                    await channel.changed.wait()
            else:
                pause = min(2 * pause, _LONGEST_REDIAL)
            with trio.move_on_after(jittered(self._context.world.random, pause)):
                await self._wait_for_reason_to_dial(channel)
        del self._channels[channel.host]
        if channel.down_since is not None:  # it is unknown again, and so taken to be in reach
            self._owner.on_link(channel.host, is_up=True)

    async def _wait_for_reason_to_dial(self, channel: _HostChannel) -> None:
        """A host that returns with a new disk does not dial us, though the overlay links to it."""
        while True:
            with trio.move_on_after(_LINK_CHECK_INTERVAL):
                await channel.changed.wait()
                return
            if self._context.rpc.is_linked(channel.host):
                return

    async def _dial(self, channel: _HostChannel) -> bool:
        """Return whether the host answered, once the stream has ended."""
        context, contact = self._context, Contact(channel.host, channel.addresses)
        channel.last_dialled, has_answered = trio.current_time(), False
        timeout = max(_LEAST_DIAL_TIMEOUT, _DIAL_ACK_TIMEOUTS * context.endpoint.timeout(None))
        with contextlib.suppress(Error), trio.move_on_after(timeout) as limit:
            self._require_running()
            with await context.rpc.open_stream(contact, CHANNEL, None) as stream:
                await stream.receive_bytes()
                limit.deadline, has_answered = math.inf, True
                self._close_once_unneeded(channel, stream, is_first_check=True)
                await self._converse(channel, stream)
        if not channel.streams:
            self._set_down(channel)
        return has_answered

    async def _accept(self, stream: Stream, _: None) -> None:
        self._require_running()
        stream.send_nowait(_EMPTY)
        await self._converse(self._channel_to(stream.remote.id), stream)

    def _require_running(self) -> None:
        self._context.require_open()
        if self._is_suspended:
            raise Unavailable("this host's disk has failed, or is stalled")

    async def _converse(self, channel: _HostChannel, stream: Stream) -> None:
        def on_message(message: bytes) -> None:
            if stream in channel.streams:
                self._owner.on_envelopes(channel.host, packing.unpack(message, _ENVELOPES))

        self._require_running()
        channel.streams.append(stream)
        channel.addresses = stream.remote.contact.addresses
        channel.changed.notify()
        try:
            self._set_up(channel)
            await stream.receive_each(on_message)
        finally:
            if stream in channel.streams:
                channel.streams.remove(stream)
                self._set_down(channel)
                if channel.streams:
                    self._set_up(channel)

    def _set_up(self, channel: _HostChannel) -> None:
        was_down, channel.down_since = channel.down_since is not None, None
        if was_down:
            self._owner.on_link(channel.host, is_up=True)
        self._unflushed[channel] = None
        self.flush()

    def _set_down(self, channel: _HostChannel) -> None:
        channel.outbox.clear()
        if channel.down_since is None:
            channel.down_since = trio.current_time()
            channel.changed.notify()
            self._owner.on_link(channel.host, is_up=False)

    def _break(self, channel: _HostChannel) -> None:
        streams, channel.streams = channel.streams, []
        for stream in streams:
            stream.interrupt()
        self._set_down(channel)

    def _write(self, channel: _HostChannel, *messages: bytes) -> None:
        with contextlib.suppress(Error):  # the stream's reader meets the same error
            channel.streams[0].send_nowait(*messages)
        channel.last_sent = trio.current_time()
        if not channel.is_checked:
            self._check_later(channel, channel.last_sent, _SILENT_CHECKS)

    def _check_later(self, channel: _HostChannel, since: float, checks_left: int) -> None:
        channel.is_checked, context = True, self._context
        interval = max(_LEAST_CHECK_INTERVAL, context.endpoint.timeout(channel.host))
        due = trio.current_time() + interval
        context.world.timers.call_at(due, self._check, channel, since, checks_left - 1)

    def _check(self, channel: _HostChannel, since: float, checks_left: int) -> None:
        channel.is_checked = False
        if not channel.streams or (heard := channel.streams[0].last_heard) >= channel.last_sent:
            return
        if heard >= since:
            self._check_later(channel, channel.last_sent, _SILENT_CHECKS)
        elif checks_left:
            self._check_later(channel, since, checks_left)
        else:
            self._break(channel)

    def _close_once_unneeded(
        self, channel: _HostChannel, stream: Stream, is_first_check: bool = False
    ) -> None:
        """Only the dialler closes. If the other host needs the channel, it dials in its turn."""
        if is_first_check or (not stream.error and self._owner.needs(channel.host)):
            due = trio.current_time() + _UNNEEDED_TIMEOUT
            self._context.world.timers.call_at(due, self._close_once_unneeded, channel, stream)
        else:
            stream.interrupt()


def _in_messages(envelopes: list[Envelope]) -> Iterator[bytes]:
    packed, size = list[bytes](), 0
    for envelope in envelopes:
        if size > _MESSAGE_BYTES:
            yield packing.join(packed)
            packed, size = [], 0
        packed.append(packing.pack(envelope))
        size += len(packed[-1])
    yield packing.join(packed)
