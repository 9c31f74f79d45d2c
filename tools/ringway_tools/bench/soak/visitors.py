"""Clients that come, do one thing, stay a moment, and then leave or crash."""

import functools
import itertools
from collections import Counter
from collections.abc import Awaitable, Callable

import trio

from ringway import Peer
from ringway.lifecycle import run_peer
from ringway.network.choice import choose_network
from ringway.network.home import new_identity
from ringway.testing.runner import PeerRunner
from ringway_overlay.tasks import open_background, open_nursery
from ringway_overlay.world.real import open_real_world
from ringway_tools.bench.soak.checker import SoakChecker
from ringway_tools.bench.soak.load import Load

_ARRIVAL_INTERVAL = 3.0
_VISIT_TIME = 4.0
_CRASH_EVERY = 4  # one visitor in so many crashes; it shares no factor with the number of actions
_EVENTS_PER_VISIT = 5

Action = Callable[[Peer], Awaitable[None]]


async def start_client(inviter: Peer, nursery: trio.Nursery) -> PeerRunner:
    """Start a client that can also crash, as a tenant of its own."""
    chosen = choose_network(inviter.invite(allow=["client"], name="soak"), None)
    credentials = chosen.credentials.pass_to(new_identity())
    open_peer = functools.partial(run_peer, credentials=credentials, contacts=chosen.contacts)
    return await PeerRunner.start(nursery, open_real_world(), open_peer)


class Visitors:
    """Starts a new client at intervals, so that hosts must keep cleaning up after clients."""

    def __init__(self, load: Load, checker: SoakChecker, inviter: Peer, speedup: float) -> None:
        """They come and go `speedup` times sooner than usual."""
        self.counts: Counter[str] = Counter()
        self._load = load
        self._checker = checker
        self._inviter = inviter
        self._speedup = speedup

    async def run_until(self, end: float) -> None:
        load = self._load
        actions = itertools.cycle((load.get, load.subscribe, self._publish, load.call, load.put))
        async with open_nursery() as nursery:
            for number, action in enumerate(actions, 1):
                nursery.start_soon(self._visit, action, number % _CRASH_EVERY == 0)
                await trio.sleep(_ARRIVAL_INTERVAL / self._speedup)
                if trio.current_time() > end:
                    return

    async def _visit(self, action: Action, crashes: bool) -> None:
        with self._checker.attempt("a visit"):
            async with open_nursery() as life:
                runner = await start_client(self._inviter, life)
                async with open_background() as subscription:
                    if action == self._load.subscribe:  # which lasts until it is cancelled
                        await subscription.start(action, runner.peer)
                    else:
                        await action(runner.peer)
                    await trio.sleep(_VISIT_TIME / self._speedup)
                    self._checker.mail.crashing(runner.peer)  # either way, it is owed no more
                    if crashes:
                        runner.cut()
                await (runner.crash() if crashes else runner.leave())
            self.counts["crashed" if crashes else "left"] += 1

    async def _publish(self, peer: Peer) -> None:
        for _ in range(_EVENTS_PER_VISIT):
            await self._load.publish_price(peer)
        await self._load.publish_order(peer)
        await self._load.flush(peer)
