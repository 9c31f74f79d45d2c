"""Hosts that come and go in good order. Each fault ends with as many hosts as it began with."""

import contextlib
import functools

import trio

from ringway import BadInput, Id, Peer, Unavailable
from ringway.inspection import Internals
from ringway.store.admin import retirement
from ringway_overlay.routing.client import ClientRouter
from ringway_overlay.tasks import concurrently, for_each
from ringway_tools.lab.checker import Checker
from ringway_tools.lab.experiment import Environment
from ringway_tools.lab.nemesis.allowed_anomalies import AllowedAnomalies
from ringway_tools.lab.nemesis.faults import RESTART_DURATION, Fault, Nemesis
from ringway_tools.lab.nemesis.nodes import Nodes

_VISIT_DURATION = (1.0, 10.0)  # of a host that joins, until it is retired
_RETRY_DELAY = 1.0  # after `retire` has failed


class MembershipFaults:
    def __init__(
        self,
        env: Environment,
        nodes: Nodes,
        nemesis: Nemesis,
        anomalies: AllowedAnomalies,
        checker: Checker,
    ) -> None:
        self.kinds: dict[str, Fault] = {
            "leave": self._leave,
            "join": self._join,
            "retire": self._replace,
        }
        self._swarm, self._random = env.swarm, env.random
        self._nodes, self._nemesis = nodes, nemesis
        self._anomalies, self._checker = anomalies, checker
        self._retired: set[Id] = set()  # or about to be

    async def _leave(self, aimed: list[Peer]) -> None:
        (host,) = self._nemesis.victims(1, aimed)
        with self._anomalies.absence([host]):
            await self._nodes.leave(host)
            await self._nemesis.last(RESTART_DURATION)
            await self._nodes.restart(host, wipe=False)

    async def _join(self, _: list[Peer]) -> None:
        self._retired.add((host := await self._nodes.add()).id)
        await self._nemesis.last(_VISIT_DURATION)
        await self._retire(host)

    async def _replace(self, aimed: list[Peer]) -> None:
        """A host is retired while its successor joins."""
        (host,) = self._nemesis.victims(1, aimed)
        if host.id not in self._retired:
            self._retired.add(host.id)
            await concurrently([self._nodes.add, functools.partial(self._retire, host)])

    async def _retire(self, host: Peer) -> None:
        """The host stops when it finds that it is no longer needed, as `ringway peer` does."""

        async def ask(peer: Peer) -> None:
            with contextlib.suppress(Unavailable, BadInput):  # it may see no such host, or no other
                await peer.retire(host.id)
                is_done.set()

        async def hand_off(peer: Peer) -> None:
            await retirement(Internals(peer).store)
            is_done.set()

        with self._checker.insist(f"retiring {host.id.short}"):
            is_done = trio.Event()
            while not is_done.is_set():
                if staying := self._staying:
                    await self._swarm.run(self._random.choice(staying), ask)
                await trio.sleep(_RETRY_DELAY)
            await for_each(self._nodes.clients, self._introduce)
            is_done = trio.Event()
            while not (is_done.is_set() and self._nodes.is_up(host)):
                await self._swarm.run(host := await self._nodes.living(host), hand_off)
            with self._anomalies.absence([host]):
                await self._nodes.remove(host)

    async def _introduce(self, client: Peer) -> None:
        """A client is lost for good if every host that it knows goes while it is cut off."""

        async def learn(_: Peer) -> None:
            with contextlib.suppress(Unavailable):
                await router.learn_hosts()
            await trio.sleep(_RETRY_DELAY)

        router = Internals(client).context.router
        assert isinstance(router, ClientRouter)
        while self._nodes.is_up(client) and {h.id for h in router.known_hosts()} <= self._retired:
            await self._swarm.run(client, learn)

    @property
    def _staying(self) -> list[Peer]:
        return [host for host in self._nodes.hosts if host.id not in self._retired]
