"""The hosts and clients of a test, followed across their crashes and restarts."""

import contextlib
import functools
from collections.abc import Awaitable, Callable, Sequence
from random import Random
from typing import NoReturn

from ringway import Peer, Unavailable
from ringway.testing import Swarm
from ringway_overlay.tasks import Signal


class Nodes:
    """Crashes and restarts peers. A restart gives a new `Peer` with the same id."""

    def __init__(self, swarm: Swarm, clients: Sequence[Peer]) -> None:
        self.on_crash: list[Callable[[Peer], None]] = []  # called just before each crash
        self._swarm = swarm
        self._latest = {peer.id: peer for peer in [*swarm.peers, *clients]}
        self._up = dict(self._latest)
        self._returned = Signal()

    @property
    def peers(self) -> list[Peer]:
        """The peers that are up. `hosts` and `clients` divide them."""
        return list(self._up.values())

    @property
    def hosts(self) -> list[Peer]:
        return [peer for peer in self._up.values() if peer.addresses]

    @property
    def clients(self) -> list[Peer]:
        return [peer for peer in self._up.values() if not peer.addresses]

    @property
    def everyone(self) -> list[Peer]:
        """The latest `Peer` of each node, whether it is up or down."""
        return list(self._latest.values())

    def is_up(self, peer: Peer) -> bool:
        return self._up.get(peer.id) is peer

    async def anyone(self, random: Random) -> Peer:
        while not self._up:
            await self._returned.wait()
        return random.choice(self.peers)

    async def living(self, peer: Peer) -> Peer:
        """The node's running `Peer`. If the node is down, wait for its restart."""
        while peer.id not in self._up:
            await self._returned.wait()
        return self._up[peer.id]

    async def keep_running(
        self, peer: Peer, program: Callable[[Peer], Awaitable[object]]
    ) -> NoReturn:
        """Start a program again whenever it ends, or its peer has come back from a crash."""
        while True:
            await self._swarm.run(await self.living(peer), program)

    async def kill(self, peers: Sequence[Peer]) -> None:
        for peer in peers:
            for callback in self.on_crash:
                callback(peer)
            del self._up[peer.id]
        await self._swarm.kill(*peers)

    async def restart(self, peer: Peer, *, wipe: bool) -> None:
        while wipe and not self.hosts:  # it needs an address, or would found a network of its own
            await self._returned.wait()
        peer = await retry_join(functools.partial(self._swarm.restart, peer, wipe=wipe))
        self._up[peer.id] = self._latest[peer.id] = peer
        self._returned.notify()


async def retry_join(join: Callable[[], Awaitable[Peer]]) -> Peer:
    """Try until it succeeds: joining fails while no host is in reach, or under heavy loss."""
    while True:
        with contextlib.suppress(Unavailable):
            return await join()
