"""The mailboxes' part in an ordeal. It ends with empty backlogs, and the dead letters read."""

import functools

import trio

from ringway.testing.mail import FAULTS, Mail
from ringway_tools.lab.mailbox.publishers import Publishers
from ringway_tools.lab.mailbox.readers import MAILBOXES, Readers
from ringway_tools.lab.mailbox.targets import Targets
from ringway_tools.lab.ordeal.scene import Scene, at_once
from ringway_tools.rows import Row

_PAUSE = 1.0


class Mailboxes:
    def __init__(self, scene: Scene) -> None:
        self.mail = Mail()
        self.publishers = Publishers(scene, self.mail)
        self.targets = Targets(scene.swarm, MAILBOXES, scene.random)
        self._readers = Readers(scene, self.mail)
        self._scene = scene
        scene.cast.on_crash += [self.mail.crashing, self.targets.note_crash]
        scene.excuses.on_disturbance.append(self.mail.disturbance)
        scene.faults.kinds["reader"] = lambda _: self._readers.crash_one()

    async def start(self) -> None:
        await self._readers.start()

    async def play(self) -> None:
        await self.publishers.run()

    async def finish(self) -> None:
        await self.publishers.finish()
        await at_once(functools.partial(self._drain, name) for name in MAILBOXES)

    def judge(self) -> tuple[int, Row]:
        """An event has succeeded once it is flushed."""
        referee, faultless = self._scene.referee, not self._scene.faults.struck
        verdict = self.mail.audit(faultless=faultless)
        referee.note_all(verdict.faults)
        referee.count_errors(self.mail.errors, are_faults=faultless)
        return verdict.flushed - self.publishers.last_events, {
            "stewards_crashed": self.targets.stewards_crashed,
            "holders_crashed": self.targets.holders_crashed,
            "owed": verdict.owed,
            "repeats": verdict.repeats,
            "dead": verdict.dead,
            "excused": verdict.excused,
            **{kind: verdict.count(kind) for kind in FAULTS},
        }

    async def _drain(self, name: str) -> None:
        """Nothing more is published, and the readers are still at work."""
        peer = self._scene.cast.clients[0]
        with self._scene.referee.insist(f"draining {name}"):
            status = await self.mail.status(peer, name)
            while status.backlog:
                await trio.sleep(_PAUSE)
                status = await self.mail.status(peer, name)
            async with self.mail.reading(peer, name, dead=True) as box:
                for _ in range(status.dead):
                    await box.ack(await box.receive())
