"""One process group under faults that are aimed at its members, and at the hosts of its views."""

from dataclasses import dataclass

from ringway import Peer
from ringway.groups.protocol import VIEWS
from ringway.memory import Model
from ringway_tools.lab.checker import SUCCEEDED, VIOLATIONS
from ringway_tools.lab.experiment import Environment
from ringway_tools.lab.groups.faults import MEMBER_FAULT_KINDS, MemberFaults
from ringway_tools.lab.groups.memory import MemoryWorkload
from ringway_tools.lab.groups.workload import GroupWorkload
from ringway_tools.lab.nemesis.run import NemesisExperiment, Workload, open_nemesis_test
from ringway_tools.lab.view import HOSTS, Figure, Presentation
from ringway_tools.rows import Row

GROUP_FAULT_KINDS = (
    *MEMBER_FAULT_KINDS,
    *("restart", "pause", "partition", "one-way", "broken-pair", "loss"),
)

_THINK_TIME = 0.2  # for each member of the group, so that a run's length does not depend on them


@dataclass(frozen=True)
class GroupsUnderFaults(NemesisExperiment):
    view = Presentation(
        HOSTS,
        (
            SUCCEEDED,
            Figure("views", "Views in which members worked", "count"),
            Figure("exclusions", "Members that were excluded", "count"),
            Figure("audits", "Snapshots whose money was counted", "count", plotted=False),
            Figure("in_flush", "Crashes during a flush", "count", plotted=False),
            VIOLATIONS,
        ),
        upright=True,
    )

    members: int = 5
    operations: int = 150
    strikes: int = 6
    kinds: str = ",".join(GROUP_FAULT_KINDS)
    memory: Model | None = None  # of a memory that the members share as well

    async def measure(self, env: Environment) -> Row:
        """A third of the members are hosts, if there are so many, and the rest are clients."""
        hosts = env.random.sample(env.swarm.peers, min(self.members // 3, len(env.swarm.peers)))

        async def at_the_leader(_: str) -> list[Peer]:
            return [*filter(None, [env.swarm.leader(VIEWS.name)])][: env.random.randint(0, 1)]

        async with open_nemesis_test(env, self.members - len(hosts), self.operations) as test:
            peers = [*hosts, *test.nodes.clients]
            workload = GroupWorkload(test, peers, _THINK_TIME * self.members)
            faults = MemberFaults(test, workload)
            workloads: list[Workload] = [workload]
            if self.memory:
                workloads.append(
                    MemoryWorkload(test, peers, _THINK_TIME * self.members, self.memory)
                )
            row = await test.run(workloads, self.strikes, self.kinds.split(","), at_the_leader)
        return row | {"safe": workload.is_safe, "in_flush": faults.struck_in_flush}
