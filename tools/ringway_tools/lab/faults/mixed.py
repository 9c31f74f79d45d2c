"""Every service at once, with every checker on."""

import functools
from dataclasses import dataclass

from ringway import Peer
from ringway.store.shard import Vector, covers, joined
from ringway.testing import Trees
from ringway_overlay.world.simulated import Machine
from ringway_tools.lab.faults.callers import Callers
from ringway_tools.lab.faults.subscribers import Subscribers
from ringway_tools.lab.faults.tickets import Tickets
from ringway_tools.lab.mailbox.part import Mailboxes
from ringway_tools.lab.ordeal.scene import Ordeal, Scene, open_scene
from ringway_tools.lab.referee import SUCCEEDED, VIOLATIONS
from ringway_tools.lab.setup import Bench
from ringway_tools.lab.store.convergence import copies_on
from ringway_tools.lab.store.part import Buckets
from ringway_tools.lab.view import HOSTS, Figure, View
from ringway_tools.rows import Row

KINDS = (
    *("crash", "restart", "blackout", "wipe", "reader"),
    *("pause", "partition", "one-way", "loss", "skew"),
)

_CLIENTS = 4
_SHARDS = 3  # of the sharded bucket, which has under a third of the operations
_WIPING_ONLY_COPY = 2 / 3
_LEISURE = 1.8  # so that the operations last about as long as the faults

_FIGURES = (
    SUCCEEDED,
    Figure("during_faults", "Calls on buckets during a fault", "share", plotted=False),
    Figure("fresh_reads", "Reads held to every earlier write", "count", plotted=False),
    Figure("delivered", "Events that subscribers got", "count", plotted=False),
    Figure("owed", "Events owed to the mailboxes", "count", plotted=False),
    Figure("calls", "Remote calls", "count", plotted=False),
    Figure("refusals", "Revoked tickets that were refused", "count", plotted=False),
    Figure("excused", "Losses and repeats that a fault excuses", "count", plotted=False),
    VIOLATIONS,
)
_REPORTED = (
    "struck",
    *(each.key for each in _FIGURES),
    "by_kind",
    "faults",
    "errors",
    "first_errors",
)


@dataclass(frozen=True)
class Mixed(Ordeal):
    view = View(HOSTS, _FIGURES, upright=True)

    operations: int = 300
    strikes: int = 5
    kinds: str = ",".join(KINDS)

    @property
    def trees(self) -> Trees:
        """So that a few subscribers need relays."""
        return Trees(fan_out=2)

    async def measure(self, bench: Bench) -> Row:
        async with open_scene(bench, _CLIENTS, self.operations, _LEISURE) as scene:
            buckets, mailboxes, callers = Buckets(scene, _SHARDS), Mailboxes(scene), Callers(scene)
            subscribers = Subscribers(scene, mailboxes.mail)
            _spare_last_copies(scene)

            async def aim_at_programs() -> list[Peer]:
                busy = mailboxes.publishers.peers + subscribers.peers + callers.servers
                ids = {peer.id for peer in busy}
                hosts = [host for host in scene.cast.hosts if host.id in ids]
                return scene.random.sample(hosts, len(hosts))

            async def aim(kind: str) -> list[Peer]:
                aims = [buckets.aim, mailboxes.targets.aim, aim_at_programs]
                if kind == "wipe" and scene.random.random() < _WIPING_ONLY_COPY:
                    aims = [buckets.aim_at_only_copy]
                return await scene.random.choice(aims)()

            row = await scene.run(
                [buckets, mailboxes, subscribers, callers, Tickets(scene)],
                self.strikes,
                self.kinds.split(","),
                aim,
            )
        return {key: row[key] for key in _REPORTED}


def _spare_last_copies(scene: Scene) -> None:
    """Nothing may be lost with one disk. But a second could take the rest of a quorum with it."""

    def has_nothing_unique(machine: Machine) -> bool:
        others = copies_on([each for each in machines if each is not machine])
        for shard, (ours,) in copies_on([machine]).items():
            elsewhere = functools.reduce(joined, (each.vector for each in others[shard]), Vector())
            is_safe = others[shard] and covers(elsewhere, ours.vector)
            if not is_safe and shard.bucket != "everywhere":
                return False
        return True

    def on_wipe(_: Machine) -> None:
        scene.faults.may_wipe = has_nothing_unique

    machines = [*map(scene.swarm.site, scene.cast.hosts)]
    scene.faults.on_wipe.append(on_wipe)
