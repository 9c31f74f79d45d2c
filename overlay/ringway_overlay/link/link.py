"""A link: a `Connection` tied to the clock, to the port, and to the tasks that use it.

It has no task. It has a timer only while something is unacknowledged or a stream is open.
"""

import math
from collections.abc import Callable
from typing import Protocol

import trio

from ringway_overlay.errors import Error
from ringway_overlay.link import cipher
from ringway_overlay.link.connection import Connection
from ringway_overlay.link.failures import Unreachable, error_for
from ringway_overlay.link.greeting import Agreement
from ringway_overlay.link.multiplexer import Channel, Multiplexer
from ringway_overlay.link.recovery import RoundTrip
from ringway_overlay.world import Address, Signal, World

# Called, perhaps many times, while a peer is late by the measure of its own round trips.
OnOverdue = Callable[[], None]

_KEEPALIVE = 5.0
_KEEPALIVE_WHEN_WATCHED = 1.0


class Owner(Protocol):
    world: World

    def transmit(self, datagram: bytes, to: Address) -> None: ...

    def accept(self, link: "Link", channel: Channel) -> None: ...

    def forget(self, link: "Link") -> None: ...


class Link:
    def __init__(self, owner: Owner, agreement: Agreement) -> None:
        now = trio.current_time()
        self.remote = agreement.remote
        self.address = agreement.address
        self.version = agreement.version
        self.local_id, self.reset_token = agreement.local_id, agreement.reset_token
        self.streams = Multiplexer(agreement.initiator, lambda channel: owner.accept(self, channel))
        self.connection = Connection(
            cipher.Sealer(agreement.keys[0], agreement.remote_id, now),
            cipher.Opener(agreement.keys[1]),
            self.streams,
            RoundTrip(agreement.round_trip),
            now,
        )
        self.error: Error | None = None
        self.changed = Signal()  # it heard from the peer, ended a stream, or failed
        self.watchers: dict[object, OnOverdue] = {}
        self.unconfirmed: list[bytes] = []  # our FINISH, until we know that it arrived
        self._owner = owner
        self._initiator = agreement.initiator
        self._receiving = False
        self._alarm = math.inf

    @property
    def awaits_ack(self) -> bool:
        return self.connection.recovery.waiting

    @property
    def idle(self) -> bool:
        return not self.streams.channels and not self.awaits_ack

    def receive(self, plaintext: bytes, now: float) -> None:
        """Act on a packet. The caller flushes afterwards, once for a whole batch."""
        self.unconfirmed = []
        self._receiving = True
        try:
            close = self.connection.receive(plaintext, now)
        finally:
            self._receiving = False
        if close:
            self.fail(error_for(close.reason, close.detail))
        self.changed.notify()

    def flush(self) -> None:
        if self._receiving or self.error:
            return
        now = trio.current_time()
        for datagram in self.connection.poll(now):
            self._owner.transmit(datagram, self.address)
        deadline = min(self.connection.deadline(), self._keepalive_time())
        if deadline < self._alarm:
            self._alarm = deadline
            self._owner.world.timers.call_at(deadline, self._on_alarm, deadline)

    def watch(self, key: object, on_overdue: OnOverdue) -> None:
        self.watchers[key] = on_overdue
        if self.connection.recovery.timeouts:
            on_overdue()

    async def ping(self) -> None:
        """Return once the peer is heard from."""
        began = trio.current_time()
        self.connection.ping()
        self.flush()
        while not self.error and self.connection.last_heard <= began and self.awaits_ack:
            await self.changed.wait()
        if self.error:
            raise self.error

    def close(self, reason: str, detail: str, error: Error) -> None:
        """Tell the peer, once and with no guarantee, and fail what is open with `error`."""
        if not self.error:
            farewell = self.connection.farewell(reason, detail, trio.current_time())
            self._owner.transmit(farewell, self.address)
            self.fail(error)

    def fail(self, error: Error) -> None:
        if not self.error:
            self.error = error
            self._owner.forget(self)
            self.streams.fail_all(error)
            self.changed.notify()

    def _keepalive_time(self) -> float:
        if not self.streams.channels or self.awaits_ack:
            return math.inf
        if self.watchers:
            return self.connection.last_heard + _KEEPALIVE_WHEN_WATCHED
        # One side is a little slower, so that a single ping serves both.
        return self.connection.last_heard + _KEEPALIVE + (not self._initiator)

    def _on_alarm(self, deadline: float) -> None:
        if self.error or deadline != self._alarm:
            return
        self._alarm = math.inf
        now = trio.current_time()
        if self.connection.on_deadline(now):
            if self.connection.is_dead(now):
                self.fail(Unreachable(f"peer {self.remote.contact} stopped answering"))
                return
            for datagram in self.unconfirmed:
                self._owner.transmit(datagram, self.address)
            for on_overdue in list(self.watchers.values()):
                on_overdue()
        elif self._keepalive_time() <= now:
            self.connection.ping()
        self.flush()
