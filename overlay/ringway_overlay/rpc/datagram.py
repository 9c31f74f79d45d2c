"""A shortcut for small calls between hosts: one datagram there, and one back.

Neither datagram is acknowledged or sent again, so a datagram request needs no stream, and leaves
nothing behind. A request that fails in any way is made again as an ordinary call. It may thus run
twice, or late, which is why a method must say that it is `repeatable`.
"""

import itertools
from collections.abc import Awaitable, Callable
from typing import Any, Generic

import trio
from msgspec import Raw

from ringway_overlay.codec import Message
from ringway_overlay.errors import Error, afresh
from ringway_overlay.link.datagrams import BASE_SIZE, DatagramKind
from ringway_overlay.link.errors import Reset
from ringway_overlay.link.link import Link
from ringway_overlay.link.transport import cipher
from ringway_overlay.link.transport.frames import Count
from ringway_overlay.packing import pack, unpack
from ringway_overlay.rpc.methods import Method, Reply, Request
from ringway_overlay.rpc.server import Served

_MAX_CONTENT = BASE_SIZE - cipher.OVERHEAD
_MAX_OUTSTANDING = 8  # requests on one link, since they bypass its congestion window
_OVERDUE_BACKOFF = 1.0  # seconds of ordinary calls after a late reply, to spare a slow host


class DatagramRequest(Message, frozen=True):
    number: Count
    method: bytes
    request: Raw


class DatagramReply(Message, frozen=True):
    number: Count
    reply: Raw = Raw()  # none: make an ordinary call


class NoReply(Exception):
    """The caller is to make an ordinary call. It is no `Error`, as it says nothing of the peer."""

    def __init__(self, *, is_overdue: bool = False) -> None:
        self.is_overdue = is_overdue


class PendingReply(Generic[Reply]):
    """The reply to a datagram request that has been sent."""

    __slots__ = ("_kind", "_link", "answer", "due")

    def __init__(self, link: Link, kind: type[Reply], due: float) -> None:
        self.answer: Raw | None = None
        self.due = due
        self._link, self._kind = link, kind

    async def reply(self) -> Reply:
        """Wait for at most one timeout of the link. This need not be a checkpoint."""
        link = self._link
        if self.answer is None:
            with trio.CancelScope(deadline=self.due):
                while self.answer is None and not link.error:
                    await link.changed.wait()
        if self.answer:
            return unpack(self.answer, self._kind)
        if link.error and not isinstance(link.error, Reset):
            raise afresh(link.error)
        if is_overdue := self.answer is None and not link.error:
            link.requests_resume_at = trio.current_time() + _OVERDUE_BACKOFF
        raise NoReply(is_overdue=is_overdue)


class DatagramRpc:
    """Sends datagram requests, and serves other hosts' from the same table as calls."""

    def __init__(
        self,
        served: dict[bytes, Served],
        nursery: trio.Nursery,
        report_bug: Callable[[Exception], None],
    ) -> None:
        self._served = served
        self._nursery = nursery
        self._report_bug = report_bug
        self._numbers = itertools.count()

    def ask(
        self, link: Link, method: Method[Request, Reply], request: Request
    ) -> PendingReply[Reply] | None:
        """None if the request is too large, or the link is in no state to carry it."""
        now, waiting = trio.current_time(), link.requests
        if len(waiting) >= _MAX_OUTSTANDING:
            waiting = link.requests = {n: each for n, each in waiting.items() if each.due > now}
        if len(waiting) >= _MAX_OUTSTANDING or now < link.requests_resume_at or not link.is_healthy:
            return None
        number = next(self._numbers)
        if not _send(link, DatagramKind.REQUEST, pack((number, method.name.encode(), request))):
            return None
        waiting[number] = pending = PendingReply(link, method.reply, now + link.timeout)
        return pending

    def on_reply(self, link: Link, content: bytes) -> None:
        reply = unpack(content, DatagramReply)
        if pending := link.requests.pop(reply.number, None):
            pending.answer = reply.reply
            link.changed.notify()
            if not link.requests:
                link.requests.clear()  # which frees its table: most links are idle

    def on_request(self, link: Link, content: bytes) -> None:
        call = unpack(content, DatagramRequest)
        served = self._served.get(call.method) if link.remote.is_host else None
        if not (served and isinstance(method := served[0], Method) and method.repeatable):
            _send_reply(link, call.number)
            return
        try:
            outcome = served[1](link.remote, unpack(call.request, method.request))
            if hasattr(outcome, "__await__"):
                self._nursery.start_soon(self._finish, link, call, outcome, name=method.name)
            else:
                _send_reply(link, call.number, outcome)
        except Exception as error:  # noqa: BLE001 - no request may end the peer
            self._decline(link, call, error)

    async def _finish(self, link: Link, call: DatagramRequest, outcome: Awaitable[Any]) -> None:
        """No message says that the caller has gone, so a handler gets only a caller's wait."""
        with trio.move_on_after(link.timeout + _OVERDUE_BACKOFF):
            try:
                _send_reply(link, call.number, await outcome)
            except Exception as error:  # noqa: BLE001 - no request may end the peer
                self._decline(link, call, error)

    def _decline(self, link: Link, call: DatagramRequest, error: Exception) -> None:
        """The ordinary call meets the same error, and passes it on."""
        if not isinstance(error, Error):
            self._report_bug(error)
        _send_reply(link, call.number)


def _send_reply(link: Link, number: int, *reply: object) -> None:
    if not _send(link, DatagramKind.REPLY, pack((number, *reply))):
        _send(link, DatagramKind.REPLY, pack((number,)))


def _send(link: Link, kind: DatagramKind, content: bytes) -> bool:
    """Return whether it fits a datagram that every path carries."""
    if fits := len(content) <= _MAX_CONTENT - link.connection.mtu.overhead and not link.error:
        link.send_sealed(kind, content, link.path)
    return fits
