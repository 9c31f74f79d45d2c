"""The publishers, who use every way to ask that an event be stored."""

from typing import Any

import trio

from ringway import Peer
from ringway.testing import Deliveries
from ringway.testing.deliveries import RecordedEvent
from ringway.testing.timeline import NEVER
from ringway_overlay.tasks import Signal, for_each
from ringway_tools.lab.nemesis.faults import ABSENCE_DURATION
from ringway_tools.lab.nemesis.run import NemesisTest

_PUBLISHERS_OF_EACH_KIND = 2  # hosts, and clients
_SUBJECTS = ("jobs.a", "jobs.a", "jobs.b", "jobs.b", "jobs.c.d")  # the last is for no mailbox
_FOR_EVERYONE = "jobs.a", {"n": 0, "size": 5, "poison": False}
_MAX_BURST = 6
_MEAN_THINK_TIME = 2.5
_DELAY = (0.5, 8.0)  # up to longer than an election or a restart

# The chance of each, for each event.
_POISON_CHANCE = 0.03  # that every reader retries it
_ID_CHANCE = 0.25
_RESEND_CHANCE = 0.15  # that it is one with an id again, from whichever publisher
_DELAY_CHANCE = 0.15
_STORED_CHANCE = 0.15  # that it has `wait="stored"`

# And for each burst.
_LIVE_FLUSH_CHANCE = 0.15
_FLUSH_CHANCE = 0.7

_AWAIT_BURST_TIMEOUT = 3.0
_WRITING_TIME = 0.06  # a few hops, in which the burst is on its way to the disks


class Publishers:
    """Hosts and clients that publish in short bursts, and flush after most bursts."""

    def __init__(self, test: NemesisTest, deliveries: Deliveries) -> None:
        hosts = test.random.sample(test.nodes.hosts, _PUBLISHERS_OF_EACH_KIND)
        self.peers = test.nodes.clients[:_PUBLISHERS_OF_EACH_KIND] + hosts
        self._test, self._random = test, test.random
        self._deliveries = deliveries
        self._operations: list[RecordedEvent] = []  # the events that the generator gave
        self._bursting = Signal()

    @property
    def succeeded(self) -> int:
        """An event has succeeded once its publisher has been told that it is stored."""
        return sum(event.stored != NEVER for event in self._operations)

    async def run(self) -> None:
        await for_each(range(len(self.peers)), self._publish)

    async def next_write(self) -> None:
        """Return while some events are being stored, and their publisher has yet to hear of it."""
        with trio.move_on_after(_AWAIT_BURST_TIMEOUT):
            await self._bursting.wait()
            await trio.sleep(self._random.uniform(0, _WRITING_TIME))

    async def send_to_everyone(self, peer: Peer) -> bool:
        """Publish an event that everyone wants, and return whether it was flushed."""
        event = await self._deliveries.publish(peer, *_FOR_EVERYONE)
        return event.returned != NEVER and await self._deliveries.flush(peer)

    async def publish_apart(self, aimed: list[Peer]) -> None:
        """A client publishes on the small side of a partition, and is gone before that ends."""

        async def send(peer: Peer) -> None:
            await self._deliveries.publish(peer, *_FOR_EVERYONE)
            await self._deliveries.flush(peer, wait="live")

        nodes, nemesis = self._test.nodes, self._test.nemesis
        # Subscribers know nothing of a client that has never published.
        client = await nodes.living([each for each in nodes.everyone if not each.addresses][-2])
        with nemesis.cutting_off([client, *nemesis.minority(aimed)]):
            await nemesis.last(ABSENCE_DURATION)
            if nodes.is_up(client):
                await self._test.swarm.run(client, send)
            if was_up := nodes.is_up(client):
                await nodes.kill([client])
        if was_up:
            await nodes.restart(client, wipe=False)

    async def finish(self) -> None:
        """Once the faults have healed, every publisher's events must get through."""

        async def send_last(former: Peer) -> None:
            with checker.attempt("the last flush"):
                if not await self.send_to_everyone(peer := await self._test.nodes.living(former)):
                    checker.note("unavailable", f"the last event of {peer.id.short}")

        checker = self._test.checker
        publishers = (event.publisher for event in self._deliveries.record.publications.values())
        ids = {peer.id for peer in [*self.peers, *publishers]}
        await for_each([peer for peer in self._test.nodes.peers if peer.id in ids], send_last)

    async def _publish(self, index: int) -> None:
        test = self._test
        while not test.generator.is_over:
            if not test.nodes.is_up(self.peers[index]):
                self.peers[index] = await test.nodes.anyone(test.random)
            with test.checker.attempt("publishing"):
                await test.swarm.run(self.peers[index], self._burst)
            await test.generator.think(_MEAN_THINK_TIME)

    async def _burst(self, peer: Peer) -> None:
        self._bursting.notify()
        for _ in range(self._random.randint(1, _MAX_BURST)):
            if self._test.generator.take():
                subject, attributes, options = self._draw_event()
                event = await self._deliveries.publish(peer, subject, attributes, **options)
                self._operations.append(event)
                if event.returned == NEVER:  # so that one outage does not use up the operations
                    return
        if self._random.random() < _LIVE_FLUSH_CHANCE:
            await self._deliveries.flush(peer, wait="live")
        if self._random.random() < _FLUSH_CHANCE:
            await self._deliveries.flush(peer)

    def _draw_event(self) -> tuple[str, dict[str, Any], dict[str, Any]]:
        random, number, options = self._random, self._test.generator.begun, dict[str, Any]()
        if random.random() < _STORED_CHANCE:
            options["wait"] = "stored"
        named = [event for event in self._deliveries.record.publications.values() if event.id]
        if named and random.random() < _RESEND_CHANCE:
            again = random.choice([event for event in named if event.stored == NEVER] or named)
            return again.subject, again.attributes, options | {"id": again.id, "delay": again.delay}
        if random.random() < _ID_CHANCE:
            options["id"] = f"event-{number}"
        if random.random() < _DELAY_CHANCE:
            options["delay"] = random.uniform(*_DELAY)
        is_poison = random.random() < _POISON_CHANCE
        attributes = {"n": number, "size": random.randrange(10), "poison": is_poison}
        return random.choice(_SUBJECTS), attributes, options
