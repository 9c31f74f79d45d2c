"""Choosing the server for a call, and holding a slot there.

An idle server is taken at once. Otherwise a few are compared, and the least loaded wins. While
all are full, the call queues at each, and goes to the first that has room, as in Sparrow's late
binding. The directory is read only now and then, or when the servers that are known will not do.
"""

from collections.abc import Collection

import trio

from ringway.calls.errors import NoServer
from ringway.calls.roster import Roster, Server
from ringway.calls.visit import Visit
from ringway_overlay.errors import Error, Unavailable, afresh
from ringway_overlay.link import Calls, Closed
from ringway_overlay.world import Signal, open_background

_COMPARED = 3
_MAX_VISITS = 32
_HEDGE = 0.25  # after this long with no answer, other servers are asked too
_COMPARING = 0.5  # how long one that is ready waits for the others' answers
_PATIENCE = 30.0  # with servers that are listed, of which none answers

# How old the list of servers may be: at all, and while they are loaded.
_MAX_AGE, _MAX_AGE_UNDER_LOAD = 3.0, 1.0


class Choice:
    def __init__(
        self, calls: Calls, roster: Roster, tried: Collection[Server], *, again: bool
    ) -> None:
        """Pass over the `tried`. A call that may run `again` needs an idempotent server."""
        self._calls, self._roster = calls, roster
        self._unfit = set(tried)
        self._again = again
        self._visits: list[Visit] = []
        self._has_knocked = False
        self._changed = Signal()
        self._began = self._last_answer = trio.current_time()
        self._reading = roster.search.begun + 1  # the first that can show that there is no server
        self._setback: Error | None = None

    async def make(self) -> Visit:
        """A visit to a server that is ready. Whatever it raises, no request has been sent."""
        search, chosen = self._roster.search, None
        search.refresh(_MAX_AGE)
        search.watchers[self] = self._changed.notify
        try:
            async with open_background() as nursery:
                while not (best := self._step(nursery)):
                    await self._changed.wait_at_most(_HEDGE)
                best.choose()
            chosen = best
        finally:
            del search.watchers[self]
            for visit in self._visits:
                if not visit.has_answered and trio.current_time() >= visit.began + _HEDGE:
                    visit.server.note_failure()
                if visit is not chosen:
                    visit.hang_up()
        return chosen

    def _step(self, nursery: trio.Nursery) -> Visit | None:
        self._roster.require_right()
        best = min((v for v in self._visits if v.ready), key=lambda v: v.load, default=None)
        if best and best.is_idle:
            return best
        if self._awaits_answer(_COMPARING if best else _HEDGE):
            return None
        listed = [each for each in self._roster.servers() if each not in self._unfit]
        visited = {visit.server for visit in self._visits}
        others = [each for each in listed if each not in visited and not each.is_resting]
        if wave := self._compared_with_best(others) if best else self._next_wave(others):
            for server in wave:
                self._visit(server, nursery)
            return None
        if best:
            search = self._roster.search
            search.refresh(_MAX_AGE_UNDER_LOAD)
            is_early = trio.current_time() < self._began + _COMPARING
            return None if search.is_reading and is_early else best
        self._look_further(listed)
        return None

    def _awaits_answer(self, patience: float) -> bool:
        since = trio.current_time() - patience
        return any(not visit.has_answered and visit.began > since for visit in self._visits)

    def _compared_with_best(self, others: list[Server]) -> list[Server]:
        room = max(0, _COMPARED - len(self._visits))
        return [each for each in others[:room] if not each.is_shunned]

    def _next_wave(self, others: list[Server]) -> list[Server]:
        if others and not self._has_knocked and others[0].was_idle and not others[0].visits:
            return others[:1]
        wave = others[: min(_COMPARED, _MAX_VISITS - len(self._visits))]
        return [each for each in wave if not each.is_shunned] or wave

    def _look_further(self, listed: list[Server]) -> None:
        """No known server is ready. Read the directory again, or raise if that is no use."""
        search, name, now = self._roster.search, self._roster.name, trio.current_time()
        is_current = search.finished >= self._reading
        if is_queued := any(visit.has_answered for visit in self._visits):
            self._last_answer = now
        elif is_current and search.error:
            raise afresh(search.error)
        elif is_current and not listed:
            raise NoServer(f"nobody serves {name}")
        elif now > self._last_answer + _PATIENCE:
            cause = f": {self._setback}" if self._setback else ""
            raise Unavailable(f"no server of {name} answers{cause}")
        search.refresh(_MAX_AGE_UNDER_LOAD if is_current else _HEDGE if is_queued else 0)

    def _visit(self, server: Server, nursery: trio.Nursery) -> None:
        visit = Visit(self._calls, self._roster.name, server, self._roster.random.getrandbits(62))
        self._visits.append(visit)
        self._has_knocked = True
        nursery.start_soon(self._knock, visit)

    async def _knock(self, visit: Visit) -> None:
        try:
            await visit.knock(self._changed.notify)
        except Closed:
            raise
        except Error as error:  # even a denial is only this server's word
            self._setback = error
            visit.server.note_failure()
        if visit.ready and self._again and not visit.ready.idempotent:
            self._unfit.add(visit.server)
        if not visit.ready or visit.server in self._unfit:
            self._visits.remove(visit)
            visit.hang_up()
        if visit.server.has_ended:  # perhaps for a successor, which came after the last reading
            self._reading = self._roster.search.begun + 1
        self._changed.notify()
