"""Hosts and clients that publish in short bursts, and flush after most of them."""

import functools

from ringway import Peer
from ringway.testing import Deliveries
from ringway_tools.lab.ordeal.scene import Scene, at_once

_OF_EACH_KIND = 2  # hosts, and clients
_SUBJECTS = ("jobs.a", "jobs.a", "jobs.b", "jobs.b", "jobs.c.d")  # the last is for no mailbox
_FOR_EVERYONE = "jobs.a", {"n": 0, "size": 5, "poison": False}
_LONGEST_BURST = 6
_FLUSHING = 0.7  # the chance of it, after a burst
_MEAN_PAUSE = 2.5
_POISON = 0.02  # the share of events that no reader can deal with


class Publishers:
    def __init__(self, scene: Scene, deliveries: Deliveries) -> None:
        hosts = scene.random.sample(scene.cast.hosts, _OF_EACH_KIND)
        self.peers = scene.cast.clients[:_OF_EACH_KIND] + hosts
        self.last_events = 0  # which are none of the agenda's operations
        self._scene = scene
        self._deliveries = deliveries

    async def run(self) -> None:
        await at_once(functools.partial(self._play, place) for place in range(len(self.peers)))

    async def finish(self) -> None:
        """Once the faults have healed, an event that everyone wants must get through."""

        async def send_last(former: Peer) -> None:
            with referee.attempt("the last flush"):
                peer = await self._scene.cast.living(former)
                await self._deliveries.publish(peer, *_FOR_EVERYONE)
                if not await self._deliveries.flush(peer):
                    referee.note("unavailable", f"the last flush of {peer.id.short}")

        referee, before = self._scene.referee, self._deliveries.published
        await at_once(functools.partial(send_last, peer) for peer in self.peers)
        self.last_events = self._deliveries.published - before
        if self.last_events < len(self.peers):
            referee.note("unavailable", "the last events could not be published")

    async def _play(self, place: int) -> None:
        scene = self._scene
        while not scene.agenda.is_over:
            if not scene.cast.is_up(self.peers[place]):
                self.peers[place] = await scene.cast.anyone(scene.random)
            with scene.referee.attempt("publishing"):
                await scene.swarm.run(self.peers[place], self._burst)
            await scene.agenda.rest(_MEAN_PAUSE)

    async def _burst(self, peer: Peer) -> None:
        random, agenda = self._scene.random, self._scene.agenda
        for _ in range(random.randint(1, _LONGEST_BURST)):
            if agenda.take():
                attributes = {"n": agenda.begun, "size": random.randrange(10)}
                attributes["poison"] = random.random() < _POISON
                await self._deliveries.publish(peer, random.choice(_SUBJECTS), attributes)
        if random.random() < _FLUSHING:
            await self._deliveries.flush(peer)
