"""Clients that come, run one errand, stay a moment, and then leave or crash."""

import itertools
from collections import Counter
from collections.abc import Awaitable, Callable

import trio

from ringway import Peer
from ringway_overlay.world import open_background, open_nursery
from ringway_tools.bench.soak.clients import start_client
from ringway_tools.bench.soak.load import Load
from ringway_tools.bench.soak.referee import Referee

_GAP = 3.0  # between arrivals
_STAY = 4.0
_CRASHING = 4  # one in so many: it shares no factor with the number of errands
_EVENTS = 5

Errand = Callable[[Peer], Awaitable[None]]


class Visitors:
    def __init__(self, load: Load, referee: Referee, inviter: Peer, haste: float) -> None:
        """They come and go `haste` times sooner than usual."""
        self.counts: Counter[str] = Counter()
        self._load = load
        self._referee = referee
        self._inviter = inviter
        self._haste = haste

    async def run_until(self, end: float) -> None:
        load = self._load
        errands = itertools.cycle((load.get, load.subscribe, self._publish, load.call, load.put))
        async with open_nursery() as nursery:
            for number, errand in enumerate(errands, 1):
                nursery.start_soon(self._visit, errand, number % _CRASHING == 0)
                await trio.sleep(_GAP / self._haste)
                if trio.current_time() > end:
                    return

    async def _visit(self, errand: Errand, crashes: bool) -> None:
        with self._referee.attempt("a visit"):
            async with open_nursery() as life:
                runner = await start_client(self._inviter, life)
                async with open_background() as subscription:
                    if errand == self._load.subscribe:  # which lasts until it is cancelled
                        await subscription.start(errand, runner.peer)
                    else:
                        await errand(runner.peer)
                    await trio.sleep(_STAY / self._haste)
                    self._referee.mail.crashing(runner.peer)  # either way, it is owed no more
                    if crashes:
                        runner.cut()
                await (runner.crash() if crashes else runner.leave())
            self.counts["crashed" if crashes else "left"] += 1

    async def _publish(self, peer: Peer) -> None:
        for _ in range(_EVENTS):
            await self._load.publish_price(peer)
        await self._load.publish_order(peer)
        await self._load.flush(peer)
