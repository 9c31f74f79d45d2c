"""Mailboxes alone, with each fault aimed at a mailbox's group in the middle of a write."""

from dataclasses import dataclass

from ringway import Peer
from ringway_tools.lab.checker import VIOLATIONS
from ringway_tools.lab.experiment import Environment
from ringway_tools.lab.mailbox.workload import MailboxWorkload
from ringway_tools.lab.nemesis.run import NemesisExperiment, open_nemesis_test
from ringway_tools.lab.raft.monitor import GroupMonitor
from ringway_tools.lab.view import HOSTS, Figure, Presentation
from ringway_tools.rows import Row

_CLIENTS = 6  # two publish, and four read
_KINDS = ("partition", "crash", "restart", "loss", "reader")


@dataclass(frozen=True)
class MailboxUnderFaults(NemesisExperiment):
    view = Presentation(
        HOSTS,
        (
            Figure("leaders_crashed", "Leaders that crashed", "count", plotted=False),
            Figure("members_crashed", "Members that crashed", "count", plotted=False),
            Figure("succeeded", "Events that were flushed", "share"),
            Figure("owed", "Owed to the mailboxes", "count", plotted=False),
            Figure("repeats", "Deliveries that were repeats", "count"),
            Figure("dead", "Dead letters", "count", plotted=False),
            Figure("lost", "Flushed events that were lost", "count", plotted=False),
            VIOLATIONS,
        ),
        upright=True,
    )

    events: int
    strikes: int

    async def measure(self, env: Environment) -> Row:
        crashed = {"leaders_crashed": 0, "members_crashed": 0}
        async with open_nemesis_test(env, _CLIENTS, self.events) as test:
            mail, monitor = MailboxWorkload(test), GroupMonitor(test)

            def note_crash(host: Peer) -> None:
                groups = monitor.named("mailbox/")
                crashed["leaders_crashed"] += any(host in monitor.leaders(g) for g in groups)
                crashed["members_crashed"] += any(host in monitor.members(g) for g in groups)

            async def aim(_: str) -> list[Peer]:
                await mail.publishers.next_write()
                return monitor.leader_first(test.random.choice(monitor.named("mailbox/")))

            test.nodes.on_crash.append(note_crash)
            row = await test.run([mail, monitor], self.strikes, _KINDS, aim)
        return crashed | row
