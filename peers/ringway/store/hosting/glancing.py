"""Reading a key in one round trip, with no lookup, while its holders agree.

The host that wants the key asks a quorum of likely holders itself. One looks the key up, and the
others only say where they stand. That is a quorum read with nothing to repair, if all are settled
in one view, the one that looked has all that the others have, and they have what it saw. In any
other case nothing is concluded, and a holder must coordinate the read.
"""

import contextlib
import dataclasses
import functools
from collections.abc import Awaitable, Callable

import trio
from msgspec.structs import replace

from ringway.placement import Elsewhere, majority
from ringway.store.desk import look_up
from ringway.store.hosting.catalog import Catalog
from ringway.store.hosting.dispatches import Dispatches
from ringway.store.hosting.protocol import GLANCE, Glance, Glimpse
from ringway.store.hosting.site import Site
from ringway.store.protocol import Get, Got, Peek
from ringway.store.shard import Replica, ShardId, Vector, covers
from ringway.store.shard.rows import Budget, Rows
from ringway_overlay.errors import Error, Unavailable
from ringway_overlay.link import Asked, Contact, Remote, Unanswered

_SPARE_TRIES = 3  # beyond a shard's copies. If those fail too, a lookup is the better way
_GLANCE_IN_A_CALL = dataclasses.replace(GLANCE, repeatable=False)  # never as a question


class _Tally:
    """What holders have said so far, and what follows from it."""

    def __init__(self, look: Glance, quorum: int | None) -> None:
        self.look = look
        self.hosts: list[Contact] = []
        self._quorum = quorum
        self._size = look.copies  # until a holder says that of its view
        self._looker: tuple[Got, Glimpse, Contact] | None = None
        self._others: list[Glimpse] = []

    def add(self, host: Contact, glimpse: Glimpse) -> None:
        self.hosts.append(host)
        self._size = glimpse.size
        if glimpse.got and not self._looker:
            self._looker = glimpse.got, glimpse, host
        else:
            self._others.append(glimpse)

    @property
    def lacking(self) -> int:
        """Answers, for a quorum of which one has looked."""
        short = (self._quorum or majority(self._size)) - len(self.hosts)
        return max(short, 0 if self._looker else 1)

    def requests(self, extra: int) -> list[Glance]:
        """One for each answer that is lacking. With any extra, all look, as any may be first."""
        count, standing = self.lacking, Glance(self.look.shard, self.look.copies)
        if self._looker:
            return [standing] * (count + extra)
        return [self.look] * (count + extra) if extra else [self.look] + [standing] * (count - 1)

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


class Glances:
    def __init__(self, site: Site, catalog: Catalog, dispatches: Dispatches) -> None:
        self.guesses = site.guesses
        self._site = site
        self._catalog = catalog
        self._dispatches = dispatches
        site.calls.serve(GLANCE, self._on_glance)

    async def read(self, request: Get | Peek, copies: int) -> tuple[Got, Contact] | None:
        """What a quorum has under a key, and the holder that looked. None if that is not clear."""
        terms, values = request.terms, isinstance(request, Get)
        is_resumed = isinstance(request, Get) and request.have  # its values take several replies
        if is_resumed or not self._catalog.is_written(terms.shard):
            return None
        tally = _Tally(Glance(terms.shard, copies, request.key, values), terms.quorum)
        if replica := self._serving(terms.shard):
            with contextlib.suppress(Unavailable):
                tally.add(self._site.me, await replica.run(_looking(replica, tally.look)))
        await self._ask_others(tally)
        return tally.conclusion(terms.needs)

    async def _ask_others(self, tally: _Tally) -> None:
        """Until a quorum has answered. Hosts that are late or hold nothing are passed over.

        Hosts tend to fail together, so once one is late, all that are linked are asked at once.
        """
        site, position, copies = self._site, tally.look.shard.position, tally.look.copies
        likely = self.guesses.holders(position, copies - len(tally.hosts))
        likely.sort(key=lambda host: not site.calls.is_linked(host.id))  # to spare a handshake
        tried, is_hedging = {site.me.id}, False
        while tally.lacking:
            if len(likely) < tally.lacking or len(tried) > copies + _SPARE_TRIES:
                return
            turns = zip(likely, tally.requests(copies if is_hedging else 0), strict=False)
            sent = [(h, request, site.router.question(h, GLANCE, request)) for h, request in turns]
            for host, request, asked in sent:
                tried.add(host.id)
                match await self._answer(host, request, asked):
                    case Glimpse() as glimpse:
                        tally.add(host, glimpse)
                    case Elsewhere(holders=nearer):
                        self.guesses.meet(nearer)
                        likely = [*nearer, *likely]
                    case None:
                        self.guesses.forget(host.id)
                        is_hedging = True
                if not tally.lacking:
                    break
            likely = list({host.id: host for host in likely if host.id not in tried}.values())
        spares = likely[: max(0, copies - len(tally.hosts))]
        if not self.guesses.knows(position):
            self._get_to_know(spares)
        self.guesses.confirm(position, [*tally.hosts, *spares])

    def _get_to_know(self, spares: list[Contact]) -> None:
        """So that one can stand in at once, and by a timeout that has been measured."""
        for host in spares:
            if not self._site.calls.is_linked(host.id):
                self._site.start(functools.partial(self._site.router.measure, host))

    async def _answer(
        self, host: Contact, request: Glance, asked: Asked[Glimpse | Elsewhere] | None
    ) -> Glimpse | Elsewhere | None:
        """None unless it comes in good time."""
        try:
            if asked:
                return await asked.reply()
        except Error:
            return None
        except Unanswered as unanswered:
            if unanswered.is_overdue:
                self._site.router.suspect(host)
                return None
        with trio.CancelScope() as scope, contextlib.suppress(Unavailable):
            return await self._site.call(host, _GLANCE_IN_A_CALL, request, scope.cancel)
        return None

    def _on_glance(self, _: Remote, request: Glance) -> Glimpse | Elsewhere | Awaitable[Glimpse]:
        if not (replica := self._serving(request.shard)):
            nearer = self.guesses.nearest(request.shard.position, request.copies)
            return Elsewhere("it is in no view of the shard", tuple(nearer))
        if request.key is None:
            return _standing(replica)
        look = _looking(replica, request, None if request.values else self._dispatches.memory)
        return replica.run_now(look) or replica.run(look)

    def _serving(self, shard: ShardId) -> Replica | None:
        replica = self._site.shelf.get(shard)
        is_sound = replica and replica.settled and replica.view and not replica.view.blind
        return replica if is_sound and not self._site.is_closed else None


def _standing(replica: Replica) -> Glimpse:
    assert replica.view, "it is serving"
    return Glimpse(replica.view.id, replica.view.size, replica.vector)


def _looking(
    replica: Replica, request: Glance, memory: bytes | None = None
) -> Callable[[Rows], Glimpse]:
    """The rows that it looks at are at least as new as the vector that it gives."""
    standing = _standing(replica)

    def look(rows: Rows) -> Glimpse:
        got = look_up(rows, request.key or "", Budget(values=request.values, strict=True))
        return replace(standing, got=replace(got, memory=memory) if memory else got)

    return look
