"""What goes wrong during a run. Each fault strikes, lasts a while, and heals."""

import contextlib
import itertools
import math
from collections.abc import Awaitable, Callable, Iterator
from contextlib import AbstractContextManager

import trio

from ringway import Peer
from ringway.store.hosting.handover import GRACE
from ringway.testing.moments import Span, during
from ringway_overlay.world import open_nursery
from ringway_overlay.world.simulated import Machine
from ringway_tools.lab.ordeal.cast import Cast
from ringway_tools.lab.setup import Bench

ONLY_SIMULATED = ("loss", "skew")

_MERGING = 10.0  # after routing has converged, for the views of each shard to become one

# Each is drawn between these bounds.
_LOSS = (0.05, 0.2)
_LOSS_LASTS = (5.0, 20.0)
_PARTITION_LASTS = (GRACE + 7, GRACE + 22)  # so that stand-ins take over
_CRASH_LASTS = (GRACE + 4, GRACE + 22)
_PAUSE_LASTS = (1.0, GRACE + 12)  # from barely noticed to given up for dead
_RESTART_LASTS = (0.0, 3.0)
_FAILING_LASTS = (0.0, 2.0)

_SKEWS = (-86_400, -60, 60, 86_400)
_CLIENTS_TOO = 1 / 3

Fault = Callable[[list[Peer]], Awaitable[None]]  # it takes these hosts before any others


class Faults:
    def __init__(self, bench: Bench, cast: Cast, nursery: trio.Nursery) -> None:
        """Aftermaths run in the nursery."""
        self.struck: list[tuple[str, Span]] = []
        self.kinds: dict[str, Fault] = {
            "crash": lambda aimed: self.take_down(self._victims(2, aimed), _CRASH_LASTS),
            "restart": lambda aimed: self.take_down(self._victims(3, aimed), _RESTART_LASTS),
            "blackout": lambda _: self.take_down(cast.hosts, _RESTART_LASTS),
            "wipe": self._wipe,
            "pause": self._pause,
            "partition": self._partition,
            "one-way": self._one_way,
            "loss": self._lose,
            "skew": self._skew,
        }
        # Checkers are told when quorums need not intersect, and who may be out of touch.
        self.on_disturbance: list[Callable[[], AbstractContextManager[None]]] = []
        self.on_outage: list[Callable[[list[Peer]], AbstractContextManager[None]]] = []
        self.on_wipe: list[Callable[[Machine], None]] = []
        self.may_wipe: Callable[[Machine], bool] = lambda _: True
        self._swarm, self._world, self._random = bench.swarm, bench.world, bench.random
        self._cast = cast
        self._nursery = nursery
        self._losses: list[float] = []
        self._blocks: list[tuple[list[Peer], list[Peer]]] = []
        self._sides = itertools.count()
        self._out = 0  # hosts that are down or paused, or have only just come back

    @property
    def timeline(self) -> list[str]:
        return [f"{kind}@{s.began.time:.1f}-{s.ended.time:.1f}" for kind, s in self.struck]

    async def strike(self, kind: str, aimed: list[Peer]) -> None:
        """Return once it has healed."""
        self.struck.append((kind, span := Span()))
        with during(span, []):
            await self.kinds[kind](aimed)

    async def take_down(
        self, peers: list[Peer], lasts: tuple[float, float], *, wipe: bool = False
    ) -> None:
        async def bring_back(peer: Peer) -> None:
            await trio.sleep(self._random.uniform(*lasts))
            machine = self._swarm.site(peer)
            is_wiped = wipe and self.may_wipe(machine)
            for callback in self.on_wipe if is_wiped else ():
                callback(machine)
            await self._cast.restart(peer, wipe=is_wiped)

        with self._with_aftermath() as aftermath:
            aftermath.enter_context(self._absence(peers))
            await self._cast.kill(peers)
            async with open_nursery() as nursery:
                for peer in peers:
                    nursery.start_soon(bring_back, peer)

    async def _wipe(self, aimed: list[Peer]) -> None:
        """It falls silent first, so that its last writes are on no other disk."""
        hosts = self._victims(1, aimed)
        with self._blocking(hosts, self._cast.everyone):
            await trio.sleep(self._random.uniform(*_FAILING_LASTS))
        await self.take_down([*filter(self._cast.is_up, hosts)], _RESTART_LASTS, wipe=True)

    async def _skew(self, aimed: list[Peer]) -> None:
        """For good. The store reads the wall clock only as it starts, so one host restarts."""
        hosts = self._victims(3, aimed)
        for peer in hosts + self._some_clients():
            self._swarm.site(peer).clock_skew = self._random.choice(_SKEWS)
        await self.take_down(hosts[:1], _RESTART_LASTS)

    async def _pause(self, aimed: list[Peer]) -> None:
        swarm, peers = self._swarm, self._victims(2, aimed) + self._some_clients()
        peers = [peer for peer in peers if not swarm.site(peer).paused]
        with self._with_aftermath() as aftermath:
            aftermath.enter_context(self._absence(peers))
            for peer in peers:
                for callback in self.on_outage:
                    aftermath.enter_context(callback([peer]))
                swarm.pause(peer)
            await trio.sleep(self._random.uniform(*_PAUSE_LASTS))
            for peer in filter(self._cast.is_up, peers):
                swarm.resume(peer)

    async def _partition(self, aimed: list[Peer]) -> None:
        """Each has a bit of a machine's side to itself, so that they can overlap."""
        with self._cutting_off(aimed) as peers:
            machines, bit = [*map(self._swarm.site, peers)], 1 << next(self._sides)
            for machine in machines:
                machine.side |= bit
            await trio.sleep(self._random.uniform(*_PARTITION_LASTS))
            for machine in machines:
                machine.side &= ~bit

    async def _one_way(self, aimed: list[Peer]) -> None:
        with self._cutting_off(aimed) as peers:
            others = [peer for peer in self._cast.everyone if peer not in peers]
            with self._blocking(*self._random.sample([peers, others], 2)):
                await trio.sleep(self._random.uniform(*_PARTITION_LASTS))

    async def _lose(self, _: list[Peer]) -> None:
        assert self._world, "only simulated datagrams are lost"
        self._losses.append(loss := self._random.uniform(*_LOSS))
        self._world.conditions.loss = max(self._losses)
        await trio.sleep(self._random.uniform(*_LOSS_LASTS))
        self._losses.remove(loss)
        self._world.conditions.loss = max(self._losses, default=0)

    @contextlib.contextmanager
    def _cutting_off(self, aimed: list[Peer]) -> Iterator[list[Peer]]:
        peers = self._victims(len(self._cast.hosts) // 2, aimed) + self._some_clients()
        with self._with_aftermath() as aftermath:
            self._disturb(aftermath)
            for callback in self.on_outage:
                aftermath.enter_context(callback(peers))
            yield peers

    @contextlib.contextmanager
    def _blocking(self, senders: list[Peer], receivers: list[Peer]) -> Iterator[None]:
        self._blocks.append((senders, receivers))
        self._swarm.block(senders, receivers)
        yield
        self._blocks.remove((senders, receivers))
        for peer in senders:
            self._swarm.site(peer).unheard_by.clear()
        for block in self._blocks:
            self._swarm.block(*block)

    @contextlib.contextmanager
    def _absence(self, peers: list[Peer]) -> Iterator[None]:
        """With two holders out, the third carries on, and may lack what only they acknowledged."""
        self._out += (hosts := sum(bool(peer.addresses) for peer in peers))
        with contextlib.ExitStack() as stack:
            if hosts and self._out > 1:
                self._disturb(stack)
            yield
        self._out -= hosts

    def _disturb(self, stack: contextlib.ExitStack) -> None:
        for callback in self.on_disturbance:
            stack.enter_context(callback())

    @contextlib.contextmanager
    def _with_aftermath(self) -> Iterator[contextlib.ExitStack]:
        """What is entered on the stack lasts beyond the block, until the hosts have regrouped."""

        async def close_later(stack: contextlib.ExitStack) -> None:
            with stack:
                await self._swarm.settle(timeout=math.inf)
                await trio.sleep(_MERGING)

        with contextlib.ExitStack() as stack:
            yield stack
            self._nursery.start_soon(close_later, stack.pop_all())

    def _victims(self, most: int, aimed: list[Peer]) -> list[Peer]:
        """Hosts, but never the last that is up."""
        hosts = self._cast.hosts
        count = max(0, min(self._random.randint(1, most or 1), len(hosts) - 1))
        ranked = [*(peer for peer in aimed if peer in hosts), *self._random.sample(hosts, count)]
        return [*dict.fromkeys(ranked)][:count]

    def _some_clients(self) -> list[Peer]:
        return [client for client in self._cast.clients if self._random.random() < _CLIENTS_TOO]
