"""Load balancing: picking the server for a call, and reserving a slot there.

An idle server is taken at once. Otherwise a few are compared, and the least loaded wins. While
all are full, the call queues at each, and goes to the first that has room, as in Sparrow's late
binding. The directory is read only now and then, or when the servers that are known will not do.
"""

from collections.abc import Collection

import trio

from ringway.calls.attempt import CallAttempt
from ringway.calls.errors import NoServer
from ringway.calls.server_list import KnownServer, ServerList
from ringway_overlay.errors import Error, Unavailable, afresh
from ringway_overlay.tasks import EndpointClosed, Signal, open_background

_SERVERS_COMPARED = 3  # by their load, and asked in one wave
_MAX_ATTEMPTS = 32  # servers at which one call queues
_HEDGE_DELAY = 0.25  # after this long with no answer, other servers are asked too
_COMPARE_WINDOW = 0.5  # for which a call that has a slot waits for the other servers' answers
_NO_ANSWER_TIMEOUT = 30.0  # with servers that are listed, of which none answers

# How old the list of servers may be: at all, and while they are loaded.
_MAX_LIST_AGE, _MAX_LIST_AGE_UNDER_LOAD = 3.0, 1.0


class ServerPicker:
    """One search for a server, which ends with one reservation and closes all other attempts."""

    def __init__(self, servers: ServerList, tried: Collection[KnownServer], *, again: bool) -> None:
        """Pass over the `tried`. A call that may run `again` needs an idempotent server."""
        self._servers = servers
        self._unfit = set(tried)
        self._again = again
        self._attempts: list[CallAttempt] = []
        self._has_asked = False
        self._changed = Signal()
        self._began = self._last_answer = trio.current_time()
        # Only a read of the directory that begins after the call can show that there is no server.
        self._conclusive_read = servers.search.begun + 1
        self._last_error: Error | None = None

    async def pick(self) -> CallAttempt:
        """An attempt that has a reservation. Whatever this raises, no request has been sent."""
        search, chosen = self._servers.search, None
        search.refresh(_MAX_LIST_AGE)
        search.watchers[self] = self._changed.notify
        try:
            async with open_background() as nursery:
                while not (best := self._step(nursery)):
                    await self._changed.wait_at_most(_HEDGE_DELAY)
                best.mark_chosen()
            chosen = best
        finally:
            del search.watchers[self]
            for attempt in self._attempts:
                if not attempt.has_answered and trio.current_time() >= attempt.began + _HEDGE_DELAY:
                    attempt.server.note_failure()
                if attempt is not chosen:
                    attempt.close()
        return chosen

    def _step(self, nursery: trio.Nursery) -> CallAttempt | None:
        """The attempt to use, if it is time to decide. Otherwise ask more servers, or wait."""
        self._servers.require_right()
        reserved = (attempt for attempt in self._attempts if attempt.reservation)
        best = min(reserved, key=lambda attempt: attempt.load, default=None)
        if best and best.is_idle:
            return best
        if self._awaits_answer(_COMPARE_WINDOW if best else _HEDGE_DELAY):
            return None
        listed = [each for each in self._servers.ranked() if each not in self._unfit]
        asked = {attempt.server for attempt in self._attempts}
        others = [each for each in listed if each not in asked and not each.is_backing_off]
        if wave := self._compared_with_best(others) if best else self._next_wave(others):
            for server in wave:
                self._ask(server, nursery)
            return None
        if best:
            search = self._servers.search
            search.refresh(_MAX_LIST_AGE_UNDER_LOAD)
            is_early = trio.current_time() < self._began + _COMPARE_WINDOW
            return None if search.is_reading and is_early else best
        self._look_further(listed)
        return None

    def _awaits_answer(self, window: float) -> bool:
        since = trio.current_time() - window
        return any(not attempt.has_answered and attempt.began > since for attempt in self._attempts)

    def _compared_with_best(self, others: list[KnownServer]) -> list[KnownServer]:
        room = max(0, _SERVERS_COMPARED - len(self._attempts))
        return [each for each in others[:room] if not each.is_suspect]

    def _next_wave(self, others: list[KnownServer]) -> list[KnownServer]:
        if others and not self._has_asked and others[0].was_idle and not others[0].attempts:
            return others[:1]
        wave = others[: min(_SERVERS_COMPARED, _MAX_ATTEMPTS - len(self._attempts))]
        return [each for each in wave if not each.is_suspect] or wave

    def _look_further(self, listed: list[KnownServer]) -> None:
        """No known server has a slot. Read the directory again, or raise if that is no use."""
        search, name, now = self._servers.search, self._servers.name, trio.current_time()
        is_current = search.finished >= self._conclusive_read
        if is_queued := any(attempt.has_answered for attempt in self._attempts):
            self._last_answer = now
        elif is_current and search.error:
            raise afresh(search.error)
        elif is_current and not listed:
            raise NoServer(f"nobody serves {name}")
        elif now > self._last_answer + _NO_ANSWER_TIMEOUT:
            cause = f": {self._last_error}" if self._last_error else ""
            raise Unavailable(f"no server of {name} answers{cause}")
        search.refresh(_MAX_LIST_AGE_UNDER_LOAD if is_current else _HEDGE_DELAY if is_queued else 0)

    def _ask(self, server: KnownServer, nursery: trio.Nursery) -> None:
        context, name = self._servers.context, self._servers.name
        attempt = CallAttempt(context.rpc, name, server, context.world.random.getrandbits(62))
        self._attempts.append(attempt)
        self._has_asked = True
        nursery.start_soon(self._reserve, attempt)

    async def _reserve(self, attempt: CallAttempt) -> None:
        try:
            await attempt.reserve(self._changed.notify)
        except EndpointClosed:
            raise
        except Error as error:  # even a denial holds only for this server
            self._last_error = error
            attempt.server.note_failure()
        if attempt.reservation and self._again and not attempt.reservation.idempotent:
            self._unfit.add(attempt.server)
        if not attempt.reservation or attempt.server in self._unfit:
            self._attempts.remove(attempt)
            attempt.close()
        if attempt.server.has_ended:  # its successor may have come after the last read
            self._conclusive_read = self._servers.search.begun + 1
        self._changed.notify()
