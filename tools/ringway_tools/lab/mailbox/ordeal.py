"""The promises of mailboxes, through loss, partitions, and crashes of hosts and of readers."""

from dataclasses import dataclass

from ringway_tools.lab.mailbox.part import Mailboxes
from ringway_tools.lab.ordeal.scene import Ordeal, open_scene
from ringway_tools.lab.referee import VIOLATIONS
from ringway_tools.lab.setup import Bench
from ringway_tools.lab.view import HOSTS, Figure, View
from ringway_tools.rows import Row

_CLIENTS = 6  # two publish, and four read
_KINDS = ("partition", "crash", "restart", "loss", "reader")


@dataclass(frozen=True)
class MailOrdeal(Ordeal):
    view = View(
        HOSTS,
        (
            Figure("stewards_crashed", "Stewards that crashed", "count", plotted=False),
            Figure("holders_crashed", "Holders that crashed", "count", plotted=False),
            Figure("succeeded", "Events that were flushed", "share"),
            Figure("owed", "Owed to the mailboxes", "count", plotted=False),
            Figure("repeats", "Deliveries that were repeats", "count"),
            Figure("dead", "Dead letters", "count", plotted=False),
            Figure("excused", "Came back across a disturbance", "count", plotted=False),
            Figure("lost", "Flushed events that were lost", "count", plotted=False),
            VIOLATIONS,
        ),
        upright=True,
    )

    events: int
    strikes: int

    async def measure(self, bench: Bench) -> Row:
        async with open_scene(bench, _CLIENTS, self.events) as scene:
            part = Mailboxes(scene)
            return await scene.run([part], self.strikes, _KINDS, lambda _: part.targets.aim())
