"""The store's promises under mixed faults, and while every host is replaced."""

from dataclasses import dataclass

import trio

from ringway import Peer
from ringway.testing.history import RecordedBucket
from ringway_overlay.tasks import concurrently, open_nursery
from ringway_tools.lab.checker import Checker
from ringway_tools.lab.experiment import Environment, Experiment
from ringway_tools.lab.nemesis.run import NemesisExperiment, Workload, open_nemesis_test
from ringway_tools.lab.raft.monitor import GroupMonitor
from ringway_tools.lab.store.audit import CHECKS, StoreChecker
from ringway_tools.lab.store.monitor import ViewMonitor
from ringway_tools.lab.store.targets import ShardTargets
from ringway_tools.lab.store.workload import StoreWorkload
from ringway_tools.lab.view import HOSTS, Figure, Presentation
from ringway_tools.rows import Row

STORE_FAULT_KINDS = (
    *("crash", "restart", "majority", "blackout", "alone", "pause", "freeze", "skew"),
    *("partition", "flap", "one-way", "broken-pair", "loss"),
    *("leave", "join", "retire"),
    *("full-disk", "stall", "flip", "wipe", "restore", "stale-majority"),
)

_CLIENTS = 3
_FAST_LATENCY = 0.005

_GETS_A_SECOND = 2.0
_WRITERS = 16


@dataclass(frozen=True)
class StoreUnderFaults(NemesisExperiment):
    """Users work on through faults of hosts, disks, clocks and the network."""

    view = Presentation(
        HOSTS,
        (
            Figure("during_faults", "Operations during a fault", "share", plotted=False),
            Figure("shards_reaped", "Shards with reaped tombstones", "count", plotted=False),
            Figure("view_changes", "Changes of view", "count"),
            Figure("well_timed", "Strikes during one", "count", plotted=False),
            Figure("disks_destroyed", "Disks wiped, restored or damaged", "count", plotted=False),
            *CHECKS,
        ),
        upright=True,
    )

    operations: int = 110
    strikes: int = 3
    kinds: str = ",".join(STORE_FAULT_KINDS)

    def conditions(self, seed: int) -> dict[str, float]:
        """Most seeds have a fast network, on which a run takes less processor time."""
        return super().conditions(seed) | ({"latency": _FAST_LATENCY} if seed % 5 else {})

    async def measure(self, env: Environment) -> Row:
        async with open_nemesis_test(env, _CLIENTS, self.operations) as test:
            kinds, buckets = self.kinds.split(","), StoreWorkload(test, risks_only_copies=True)
            targets = ShardTargets(test, buckets.users, kinds)
            workloads: list[Workload] = [buckets, ViewMonitor(test), GroupMonitor(test)]
            row = await test.run(workloads, self.strikes, kinds, targets.aim_by_kind)
        return row | test.moments.figures()


@dataclass(frozen=True)
class Replacement(Experiment):
    """Every host crashes in turn and a new host joins, while the keys are read all along.

    Nothing is overwritten and nothing is excused, so any get that misses its key is a fault.
    """

    view = Presentation(
        HOSTS, (Figure("gets", "Gets", "count", plotted=False), *CHECKS), upright=True
    )

    replace_every: float
    keys: int

    async def measure(self, env: Environment) -> Row:
        swarm, random, checker = env.swarm, env.random, Checker()
        audit = StoreChecker(swarm, checker)
        keys = [f"k{number}" for number in range(self.keys)]
        unwritten, client = iter(keys), await swarm.client()
        victims = random.sample(swarm.peers, len(swarm.peers))
        gets = round(_GETS_A_SECOND * self.replace_every)  # from one crash to the next

        def bucket_on(peer: Peer) -> RecordedBucket:
            return audit.history.recording(peer.bucket("b"))

        async def write() -> None:
            for key in unwritten:
                with checker.insist("a put"):
                    await bucket_on(client).put(key)

        async def read() -> None:
            with checker.attempt("a get"):
                await bucket_on(random.choice([client, *swarm.peers])).get(random.choice(keys))

        async def replace(host: Peer) -> None:
            await swarm.kill(host)
            with checker.insist("joining"):
                await swarm.add()

        await concurrently([write] * _WRITERS)
        async with open_nursery() as nursery:
            for host in victims:
                nursery.start_soon(replace, host)
                for _ in range(gets):
                    nursery.start_soon(read)
                    await trio.sleep(self.replace_every / gets)
        await audit.await_convergence([client])
        succeeded = checker.require_success(
            audit.count_succeeded(), len(audit.history.record.operations)
        )
        with checker.insist("the last list"):
            await bucket_on(client).list()
        return {
            "gets": gets * len(victims),
            "succeeded": succeeded,
            **audit.judge(),
            **checker.conclude(),
        }
