"""Sending a host all the requests that are ready for it, in one call.

A request has no task of its own, and its reply goes to a callback. If the host has no batch of
ours, the request waits only for the tasks that are ready to run. Otherwise it waits for that
batch's reply, as in Nagle's algorithm, since a batch costs a host as much as dozens of requests.
That wait is short, so that a distant or silent host adds little delay.

The reply to a batch has an item for each request, so one slow request would hold up all. A host
therefore answers in a batch only what needs no more than its disk and one round trip.
"""

import functools
from collections.abc import Awaitable, Callable
from typing import Any, Generic, Protocol, TypeVar

from msgspec import Raw

from ringway.store.protocol import MAX_BATCH
from ringway_overlay.errors import Error, Malformed
from ringway_overlay.identity import Id
from ringway_overlay.link import Contact, OnOverdue
from ringway_overlay.packing import pack
from ringway_overlay.tasks import EndpointClosed, Signal, Spawn

Reply = TypeVar("Reply")
Reply_contra = TypeVar("Reply_contra", contravariant=True)

_LONGEST_WAIT = 0.01  # for the reply to the batch before
_BATCH_BYTES = 48 << 10  # of requests. It is below the size at which a message must wait for credit


class Receiver(Protocol[Reply_contra]):
    def on_reply(self, host: Contact, reply: Reply_contra | Error) -> None:
        """Called once for each request. An error is that of the whole batch."""

    def on_overdue(self, host: Contact) -> None:
        """The host is late to acknowledge, though its reply may yet come."""


class _Batch(Generic[Reply]):
    __slots__ = ("is_due", "receivers", "requests", "size")

    def __init__(self) -> None:
        self.requests: list[object] = []
        self.receivers: list[Receiver[Reply]] = []
        self.size = 0
        self.is_due = Signal()  # to leave, if it is waiting


class Batcher(Generic[Reply]):
    """`call` takes a list of requests to a host, and returns their replies in order.

    The requests are packed already, unless the host is this peer.
    """

    def __init__(
        self,
        me: Id,
        start: Spawn,
        call: Callable[[Contact, Any, OnOverdue], Awaitable[list[Reply]]],
    ) -> None:
        self._me = me
        self._start = start
        self._call = call
        self._open: dict[Id, _Batch[Reply]] = {}
        self._last_sent: dict[Id, _Batch[Reply]] = {}  # until its reply

    def add(self, host: Contact, request: object, receiver: Receiver[Reply]) -> None:
        """Raises `EndpointClosed` once the service has closed."""
        packed, batch = Raw(pack(request)), self._open.get(host.id)
        if not batch or batch.size + len(packed) > _BATCH_BYTES or len(batch.requests) == MAX_BATCH:
            if batch:
                batch.is_due.notify()
            batch = _Batch()
            self._start(functools.partial(self._send, host, batch))
            self._open[host.id] = batch
        batch.requests.append(request if host.id == self._me else packed)
        batch.receivers.append(receiver)
        batch.size += len(packed)

    async def _send(self, host: Contact, batch: _Batch[Reply]) -> None:
        def on_overdue() -> None:
            for receiver in batch.receivers:
                receiver.on_overdue(host)

        replies: list[Reply] | Error | None = None
        try:
            await self._seal(host.id, batch)
            replies = await self._call(host, batch.requests, on_overdue)
            if len(replies) != len(batch.requests):
                raise Malformed(f"host {host} has not answered each request of a batch")
        except Error as error:
            replies = error
        finally:
            if self._last_sent.get(host.id) is batch:
                del self._last_sent[host.id]
                if following := self._open.get(host.id):
                    following.is_due.notify()
            if isinstance(replies, list):
                for receiver, reply in zip(batch.receivers, replies, strict=True):
                    receiver.on_reply(host, reply)
            else:
                for receiver in batch.receivers:
                    receiver.on_reply(host, replies or EndpointClosed())

    async def _seal(self, host: Id, batch: _Batch[Reply]) -> None:
        if self._open.get(host) is batch and host in self._last_sent:
            await batch.is_due.wait_at_most(_LONGEST_WAIT)
        if self._open.get(host) is batch:
            del self._open[host]
        self._last_sent[host] = batch
