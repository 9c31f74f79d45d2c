"""Sending a small write to its holder as a question, though it must not be made twice.

A host numbers its writes, and has at most one on its way to each holder. A holder remembers each
host's latest, and what came of it. So if the question is not answered, the call that repeats it
gets the outcome of whichever came first. A holder that has lost that memory refuses the write.

Reading a key in one round trip, with no lookup, while its holders agree.

The host that wants the key asks a quorum of likely holders itself. One looks the key up, and the
others only say where they stand. That is a quorum read with nothing to repair, if all are settled
in one view, the one that looked has all that the others have, and they have what it saw. In any
other case nothing is concluded, and a holder must coordinate the read.
"""

import contextlib
import dataclasses
import functools
import itertools
from collections.abc import Awaitable, Callable

import trio
from msgspec.structs import replace

from ringway.placement import Redirect, majority
from ringway.store.handlers import look_up, stopped_midway
from ringway.store.hosting.catalog import Catalog
from ringway.store.hosting.context import StoreContext
from ringway.store.hosting.protocol import FAST_READ, FAST_WRITE, FastRead, FastReadReply, FastWrite
from ringway.store.protocol import PUT, Done, Get, Got, Peek, Put
from ringway.store.shard import Replica, ShardId, Vector, covers
from ringway.store.shard.rows import PageBudget, Rows
from ringway_overlay.errors import Error, Unavailable
from ringway_overlay.identity import Id
from ringway_overlay.link import Contact, Remote
from ringway_overlay.rpc import NoReply, PendingReply
from ringway_overlay.tasks import EndpointClosed
from ringway_overlay.tasks.single_flight import SharedTask

Outcome = Done | Redirect

_COMMIT_WAIT = 0.1  # that a holder is given, beyond the link's timeout, before it is called
_MAX_SENDERS = 4096
_FAST_WRITE_BY_CALL = dataclasses.replace(FAST_WRITE, repeatable=False)  # never as a question


class FastWrites:
    def __init__(
        self, context: StoreContext, write: Callable[[Remote, Put], Awaitable[Outcome]]
    ) -> None:
        self.dedup_id = context.replicas.new_name()  # changes whenever `_latest` is lost
        self._context = context
        self._write = write
        self._latest: dict[tuple[Id, bytes], tuple[int, SharedTask[Outcome]]] = {}  # by process
        self._serials = itertools.count()
        self._awaited: set[Id] = set()
        context.rpc.serve(FAST_WRITE, self._on_fast_write)

    async def send(self, put: Put, holder: Contact, dedup_id: bytes) -> Outcome:
        """To a holder that has just named its memory."""
        router, request = self._context.router, FastWrite(dedup_id, next(self._serials), put)
        if holder.id in self._awaited or not (
            asked := router.datagram_request(holder, FAST_WRITE, request)
        ):
            return await router.call(holder, PUT, put)
        asked.due += _COMMIT_WAIT
        self._awaited.add(holder.id)
        try:
            with contextlib.suppress(NoReply):
                return await asked.reply()
            return await router.call(holder, _FAST_WRITE_BY_CALL, request)
        finally:
            self._awaited.remove(holder.id)

    def _on_fast_write(self, sender: Remote, request: FastWrite) -> Redirect | Awaitable[Outcome]:
        process = sender.id, sender.incarnation
        if process not in self._latest and len(self._latest) >= _MAX_SENDERS:
            self.dedup_id, self._latest = self._context.replicas.new_name(), {}
        if request.dedup_id != self.dedup_id:
            raise Unavailable("its holder has restarted, and the write may or may not take effect")
        serial, flight = self._latest.get(process, (-1, None))
        if not flight or request.serial > serial:
            if self._context.is_closed:
                return Redirect("the host is stopping")
            write = functools.partial(self._write, sender, request.put)
            flight = SharedTask(
                self._context.start, write, Exception
            )  # no request may end the peer
            self._latest[process] = request.serial, flight
        elif request.serial < serial:
            raise Unavailable("the sender has given this write up")
        return _outcome_of(flight)


async def _outcome_of(flight: SharedTask[Outcome]) -> Outcome:
    try:
        return await flight.outcome()
    except EndpointClosed:
        raise stopped_midway() from None


_SPARE_TRIES = 3  # beyond a shard's copies. If those fail too, a lookup is the better way
_FAST_READ_BY_CALL = dataclasses.replace(FAST_READ, repeatable=False)  # never as a question


class _ReadTally:
    """What holders have said so far, and what follows from it."""

    def __init__(self, look: FastRead, quorum: int | None) -> None:
        self.look = look
        self.hosts: list[Contact] = []
        self._quorum = quorum
        self._size = look.copies  # until a holder says that of its view
        self._looker: tuple[Got, FastReadReply, Contact] | None = None
        self._others: list[FastReadReply] = []

    def add(self, host: Contact, reply: FastReadReply) -> None:
        self.hosts.append(host)
        self._size = reply.size
        if reply.got and not self._looker:
            self._looker = reply.got, reply, host
        else:
            self._others.append(reply)

    @property
    def lacking(self) -> int:
        """Answers, for a quorum of which one has looked."""
        short = (self._quorum or majority(self._size)) - len(self.hosts)
        return max(short, 0 if self._looker else 1)

    def requests(self, extra: int) -> list[FastRead]:
        """One for each answer that is lacking. With any extra, all look, as any may be first."""
        count, status = self.lacking, FastRead(self.look.shard, self.look.copies)
        if self._looker:
            return [status] * (count + extra)
        return [self.look] * (count + extra) if extra else [self.look] + [status] * (count - 1)

    def conclusion(self, needs: Vector) -> tuple[Got, Contact] | None:
        if self.lacking or not self._looker:
            return None
        got, looked, host = self._looker
        is_agreed = covers(looked.vector, needs) and all(
            other.view == looked.view
            and covers(looked.vector, other.vector)
            and covers(other.vector, got.seen)
            for other in self._others
        )
        return (got, host) if is_agreed and (got.found.whole or not self.look.values) else None


class FastReads:
    def __init__(self, context: StoreContext, catalog: Catalog, fast_writes: FastWrites) -> None:
        self.hints = context.hints
        self._context = context
        self._catalog = catalog
        self._fast_writes = fast_writes
        context.rpc.serve(FAST_READ, self._on_fast_read)

    async def read(self, request: Get | Peek, copies: int) -> tuple[Got, Contact] | None:
        """What a quorum has under a key, and the holder that looked. None if that is not clear."""
        target, values = request.target, isinstance(request, Get)
        is_resumed = isinstance(request, Get) and request.have  # its values take several replies
        if is_resumed or not self._catalog.is_written(target.shard):
            return None
        tally = _ReadTally(FastRead(target.shard, copies, request.key, values), target.quorum)
        if replica := self._serving(target.shard):
            with contextlib.suppress(Unavailable):
                tally.add(self._context.me, await replica.run(_reader(replica, tally.look)))
        await self._ask_others(tally)
        return tally.conclusion(target.needs)

    async def _ask_others(self, tally: _ReadTally) -> None:
        """Until a quorum has answered. Hosts that are late or hold nothing are passed over.

        Hosts tend to fail together, so once one is late, all that are linked are asked at once.
        """
        context, position, copies = self._context, tally.look.shard.position, tally.look.copies
        likely = self.hints.holders(position, copies - len(tally.hosts))
        likely.sort(key=lambda host: not context.rpc.is_linked(host.id))  # to spare a handshake
        tried, is_hedging = {context.me.id}, False
        while tally.lacking:
            if len(likely) < tally.lacking or len(tried) > copies + _SPARE_TRIES:
                return
            turns = zip(likely, tally.requests(copies if is_hedging else 0), strict=False)
            sent = [
                (h, request, context.router.datagram_request(h, FAST_READ, request))
                for h, request in turns
            ]
            for host, request, asked in sent:
                tried.add(host.id)
                match await self._answer(host, request, asked):
                    case FastReadReply() as reply:
                        tally.add(host, reply)
                    case Redirect(holders=nearer):
                        self.hints.meet(nearer)
                        likely = [*nearer, *likely]
                    case None:
                        self.hints.forget(host.id)
                        is_hedging = True
                if not tally.lacking:
                    break
            likely = list({host.id: host for host in likely if host.id not in tried}.values())
        spares = likely[: max(0, copies - len(tally.hosts))]
        if not self.hints.knows(position):
            self._get_to_know(spares)
        self.hints.confirm(position, [*tally.hosts, *spares])

    def _get_to_know(self, spares: list[Contact]) -> None:
        """So that one can stand in at once, and by a timeout that has been measured."""
        for host in spares:
            if not self._context.rpc.is_linked(host.id):
                self._context.start(functools.partial(self._context.router.measure, host))

    async def _answer(
        self, host: Contact, request: FastRead, asked: PendingReply[FastReadReply | Redirect] | None
    ) -> FastReadReply | Redirect | None:
        """None unless it comes in good time."""
        try:
            if asked:
                return await asked.reply()
        except Error:
            return None
        except NoReply as unanswered:
            if unanswered.is_overdue:
                self._context.router.suspect(host)
                return None
        with trio.CancelScope() as scope, contextlib.suppress(Unavailable):
            return await self._context.call(host, _FAST_READ_BY_CALL, request, scope.cancel)
        return None

    def _on_fast_read(
        self, _: Remote, request: FastRead
    ) -> FastReadReply | Redirect | Awaitable[FastReadReply]:
        if not (replica := self._serving(request.shard)):
            nearer = self.hints.nearest(request.shard.position, request.copies)
            return Redirect("it is in no view of the shard", tuple(nearer))
        if request.key is None:
            return _position_of(replica)
        look = _reader(replica, request, None if request.values else self._fast_writes.dedup_id)
        return replica.run_now(look) or replica.run(look)

    def _serving(self, shard: ShardId) -> Replica | None:
        replica = self._context.replicas.get(shard)
        is_sound = replica and replica.settled and replica.view and not replica.view.incomplete
        return replica if is_sound and not self._context.is_closed else None


def _position_of(replica: Replica) -> FastReadReply:
    assert replica.view, "it is serving"
    return FastReadReply(replica.view.id, replica.view.size, replica.vector)


def _reader(
    replica: Replica, request: FastRead, dedup_id: bytes | None = None
) -> Callable[[Rows], FastReadReply]:
    """The rows that it looks at are at least as new as the vector that it gives."""
    status = _position_of(replica)

    def look(rows: Rows) -> FastReadReply:
        got = look_up(rows, request.key or "", PageBudget(values=request.values, strict=True))
        return replace(status, got=replace(got, dedup_id=dedup_id) if dedup_id else got)

    return look
