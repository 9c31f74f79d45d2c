"""Consistent buckets and locks under faults, and the root group through a mass crash."""

import contextlib
from dataclasses import dataclass

import trio

from ringway import Unavailable
from ringway.raft.core.replication import FlowControl
from ringway.raft.driver.replica import LogRetention
from ringway_tools.lab.checker import SUCCEEDED, VIOLATIONS
from ringway_tools.lab.experiment import Environment, Experiment
from ringway_tools.lab.nemesis.run import NemesisExperiment, open_nemesis_test
from ringway_tools.lab.raft.monitor import GroupMonitor
from ringway_tools.lab.raft.targets import GroupTargets
from ringway_tools.lab.raft.workload import GROUP, ConsistentWorkload
from ringway_tools.lab.view import HOSTS, Figure, Presentation
from ringway_tools.rows import Row

RAFT_FAULT_KINDS = (
    *("crash", "restart", "majority", "blackout", "pause", "freeze", "skew"),
    *("partition", "flap", "one-way", "broken-pair", "loss"),
    *("absence", "leave", "join", "retire"),
    *("full-disk", "stall", "flip", "wipe", "restore"),
    *("depose", "stale-majority"),
)

_CLIENTS = 3
_FAST_LATENCY = 0.005
_SHORT_LOG = LogRetention(least_bytes=1 << 10, most_bytes=1 << 10)
_ONE_ENTRY_AT_A_TIME = FlowControl(batch_bytes=1, window_bytes=1)
_SURVIVAL_TIMEOUT = 60.0


class GroupExperiment(NemesisExperiment):
    """An experiment whose seed also varies the hosts, so that small runs reach all of Raft."""

    def conditions(self, seed: int) -> dict[str, float]:
        """Most seeds have a fast network, on which a run takes less processor time."""
        return super().conditions(seed) | ({"latency": _FAST_LATENCY} if seed % 5 else {})

    def tuning(self, seed: int) -> list[object]:
        """A small run never fills a log or a window, so most seeds shrink one of them, or both."""
        return [_SHORT_LOG] * bool(seed % 3) + [_ONE_ENTRY_AT_A_TIME] * (seed % 2)


@dataclass(frozen=True)
class RaftUnderFaults(GroupExperiment):
    view = Presentation(
        HOSTS,
        (
            SUCCEEDED,
            Figure("unknown", "Calls of unknown outcome", "count", plotted=False),
            Figure("grants", "Grants of locks", "count", plotted=False),
            Figure("fenced_off", "Paused holders' writes refused", "count", plotted=False),
            Figure("elections", "Elections", "count"),
            Figure("reconfigurations", "Changes of voters", "count"),
            Figure("snapshots", "Snapshots", "count", plotted=False),
            Figure("disks_destroyed", "Disks wiped, restored or damaged", "count", plotted=False),
            Figure("well_timed", "Strikes at a critical moment", "count", plotted=False),
            Figure("mended_s", "Until every group is whole (s)", plotted=False),
            VIOLATIONS,
        ),
        upright=True,
    )

    operations: int = 240
    strikes: int = 6
    kinds: str = ",".join(RAFT_FAULT_KINDS)

    async def measure(self, env: Environment) -> Row:
        assert env.world, "it runs only in simulation"
        async with open_nemesis_test(env, _CLIENTS, self.operations) as test:
            monitor = GroupMonitor(test)
            users = ConsistentWorkload(test, monitor)
            targets = GroupTargets(test, monitor, GROUP)
            row = await test.run([users, monitor], self.strikes, self.kinds.split(","), targets.aim)
        return row | test.moments.figures()


@dataclass(frozen=True)
class RootSurvival(Experiment):
    """Random hosts crash at once, for good. The root group has survived if it still commits."""

    view = Presentation(
        HOSTS,
        (
            Figure("survived", "Root group survived (%)", "score"),
            Figure("voters", "Voters", "count", plotted=False),
            Figure("voters_lost", "Voters crashed", "count"),
            Figure("resumed_s", "Until a new bucket took a write (s)"),
        ),
    )

    crash: int

    async def measure(self, env: Environment) -> Row:
        swarm, voters = env.swarm, env.swarm.voters()
        await swarm.kill(*(victims := env.random.sample(swarm.peers, self.crash)))
        began, resumed = trio.current_time(), None
        bucket = env.random.choice(swarm.peers).bucket("new", consistent=True)
        with trio.move_on_after(_SURVIVAL_TIMEOUT):
            while resumed is None:
                with contextlib.suppress(Unavailable):
                    await bucket.put("key", b"")  # only the root group can create the bucket
                    resumed = round(trio.current_time() - began, 1)
        return {
            "survived": int(resumed is not None),
            "voters": len(voters),
            "voters_lost": len({*voters} & {*victims}),
            "resumed_s": resumed,
        }
