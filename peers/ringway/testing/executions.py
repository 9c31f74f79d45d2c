"""Checking the promises of remote calls, from what callers and handlers saw and nothing else.

twice     a call to an at-most-once service ran more than once
phantom   a call ran, though its error said that it had not
wrong     a reply is not that of a run of its own call
failed    an idempotent call failed, though some server was up and in touch at each moment of it
"""

import contextlib
import math
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator
from dataclasses import dataclass, field

import trio

from ringway.calls import DEFAULT_CONCURRENCY, OutcomeUnknown
from ringway.peer import Peer
from ringway.testing.timeline import Outage, Span, during, now
from ringway_overlay.errors import Denied, Error, Unavailable

FAULTS = ("twice", "phantom", "wrong", "failed")


@dataclass
class RecordedCall:
    name: str
    caller: Peer
    period: Span = field(default_factory=Span)
    runs: int = 0
    succeeded: bool = False
    reply: object = None
    error: Error | None = None


class Executions:
    """Serve and call through this, tell it of crashes and outages, and ask for its `faults`."""

    def __init__(self) -> None:
        self.calls: list[RecordedCall] = []
        self._idempotent: dict[str, bool] = {}
        self._servers: list[tuple[str, Peer, Span]] = []
        self._outages: list[Outage] = []
        self._stopped: dict[Peer, float] = {}

    @contextlib.asynccontextmanager
    async def serve(
        self,
        peer: Peer,
        name: str,
        work: Callable[[], Awaitable[object]],
        *,
        idempotent: bool = False,
        concurrency: int = DEFAULT_CONCURRENCY,
    ) -> AsyncIterator[None]:
        """All servers of a name must agree on whether it is idempotent."""

        async def handler(number: int) -> list[int]:
            run = self.calls[number].runs = self.calls[number].runs + 1
            await work()
            return [number, run]

        self._idempotent[name] = idempotent
        async with peer.serve(name, handler, idempotent=idempotent, concurrency=concurrency):
            self._servers.append((name, peer, period := Span()))
            try:
                yield
            finally:
                period.ended = now()

    async def call(self, peer: Peer, name: str, *, timeout: float | None = None) -> bool:
        """Whether it succeeded. The timeout must leave room for the work and for retries."""
        self.calls.append(call := RecordedCall(name, peer))
        try:
            call.reply = await peer.call(name, len(self.calls) - 1, timeout=timeout)
            call.succeeded = True
        except (Unavailable, Denied) as error:
            call.error = error
        call.period.ended = now()
        return call.succeeded

    def stopped(self, peer: Peer) -> None:
        """Note that a peer has crashed, left, or lost its capability."""
        self._stopped.setdefault(peer, trio.current_time())

    def outage(self, cut_off: Iterable[Peer]) -> contextlib.AbstractContextManager[None]:
        """Around a time in which these may be out of touch with the others, or be paused."""
        return during(Outage(frozenset(peer.id for peer in cut_off)), self._outages)

    def faults(self) -> list[tuple[str, str]]:
        """Each fault's kind, which is one of `FAULTS`, and its description."""
        return [
            (
                kind,
                f"call {number} to {call.name}, made at {call.period.began.time:.3f} s, {detail}",
            )
            for number, call in enumerate(self.calls)
            for kind, detail in self._faults_of(number, call)
        ]

    def _faults_of(self, number: int, call: RecordedCall) -> Iterator[tuple[str, str]]:
        idempotent = self._idempotent.get(call.name, False)
        if call.runs > 1 and not idempotent:
            yield "twice", f"ran {call.runs} times"
        if call.runs and call.error and not isinstance(call.error, OutcomeUnknown | Denied):
            yield "phantom", f"ran, but raised {call.error!r}"
        if call.succeeded and call.reply not in [[number, n + 1] for n in range(call.runs)]:
            yield "wrong", f"returned {call.reply!r}"
        if call.error and idempotent and self._had_every_chance(call):
            yield "failed", f"raised {call.error!r}"

    def _had_every_chance(self, call: RecordedCall) -> bool:
        """Whether the caller, and some server, were up and in touch throughout the call."""
        began, ended = call.period.began.time, call.period.ended.time
        cut_off = {id for o in self._outages if o.overlaps(call.period) for id in o.cut_off}
        if call.caller.id in cut_off or self._stopped.get(call.caller, math.inf) <= ended:
            return False
        served_until = began
        for name, peer, period in self._servers:  # in the order in which they began
            if name == call.name and peer.id not in cut_off and period.began.time <= served_until:
                end = min(period.ended.time, self._stopped.get(peer, math.inf))
                served_until = max(served_until, end)
        return served_until > ended
