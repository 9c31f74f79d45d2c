"""Clients that work through the mailboxes: several share one, and one has the other to itself."""

import functools
from dataclasses import dataclass, field
from typing import NoReturn

import trio

from ringway import Peer
from ringway.testing.mail import Mail, RecordedMailbox
from ringway_tools.lab.ordeal.scene import Scene, at_once

MAILBOXES = {"shared": ("jobs.*", None), "single": ("jobs.*", "size >= 2")}

# Each with its mean time for an event. A quick one fetches ahead, and a slow one does not.
_READERS = (("shared", 0.01), ("shared", 0.03), ("shared", 0.3), ("single", 0.01))
_ACK_TIMEOUT = 10.0
_LONGEST_WORK = 1.0

# The chance of each, for an event.
_RETRYING = 0.03
_FLUSHING = 0.2
_REOPENING = 0.02

_DOWN_FOR = (0.0, 15.0)  # so that it is back before its events are due again, or after
_CRASH_WITHIN = 5.0  # for which a crash waits, so as to come in the middle of some work
_PAUSE = 0.5


@dataclass
class _Reader:
    mailbox: str
    mean_work: float
    peer: Peer
    at_work: trio.Event = field(default_factory=trio.Event)
    turn: trio.Lock = field(default_factory=trio.Lock)  # of its crashes


class Readers:
    def __init__(self, scene: Scene, mail: Mail) -> None:
        clients = scene.cast.clients[-len(_READERS) :]
        self._readers = [_Reader(*each, peer) for each, peer in zip(_READERS, clients, strict=True)]
        self._scene = scene
        self._mail = mail
        self._random = scene.random

    async def start(self) -> None:
        """Create the mailboxes, and read them for as long as the scene lasts."""

        async def create(name: str) -> None:
            host = self._random.choice(cast.hosts)
            await self._mail.create(host, name, *MAILBOXES[name], ack_timeout=_ACK_TIMEOUT)

        cast = self._scene.cast
        await at_once(functools.partial(create, name) for name in MAILBOXES)
        for reader in self._readers:
            read = functools.partial(self._keep_reading, reader)
            self._scene.background.start_soon(cast.keep_running, reader.peer, read)

    async def crash_one(self) -> None:
        """Return once it is back."""
        name = self._random.choice(list(MAILBOXES))
        reader = self._random.choice([each for each in self._readers if each.mailbox == name])
        async with reader.turn:
            reader.at_work = trio.Event()
            with trio.move_on_after(_CRASH_WITHIN):
                await reader.at_work.wait()
            await self._scene.faults.take_down(
                [await self._scene.cast.living(reader.peer)], _DOWN_FOR
            )

    async def _keep_reading(self, reader: _Reader, peer: Peer) -> NoReturn:
        while True:
            with self._mail.attempt(peer, "read"):
                async with self._mail.reading(peer, reader.mailbox) as box:
                    await self._work(reader, box)
                    while self._random.random() > _REOPENING:
                        await self._work(reader, box)
            await trio.sleep(_PAUSE)

    async def _work(self, reader: _Reader, box: RecordedMailbox) -> None:
        random, arrival = self._random, await box.receive()
        reader.at_work.set()
        await trio.sleep(min(random.expovariate(1 / reader.mean_work), _LONGEST_WORK))
        if arrival.letter.attributes["poison"] or random.random() < _RETRYING:
            await box.retry(arrival, random.choice([0, 1]))
        else:
            await box.ack(arrival)
        if random.random() < _FLUSHING:
            await box.flush()
