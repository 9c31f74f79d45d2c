"""The store's promises, while users work on through loss, partitions, crashes and wiped disks."""

from dataclasses import dataclass

from ringway_tools.lab.ordeal.scene import Ordeal, open_scene
from ringway_tools.lab.setup import Bench
from ringway_tools.lab.store.audit import CHECKS
from ringway_tools.lab.store.part import Buckets
from ringway_tools.lab.view import HOSTS, Figure, View
from ringway_tools.rows import Row

_CLIENTS = 3
_KINDS = ("partition", "crash", "restart", "wipe", "loss", "skew")


@dataclass(frozen=True)
class StoreOrdeal(Ordeal):
    view = View(
        HOSTS,
        (
            Figure("during_faults", "Operations during a fault", "share", plotted=False),
            Figure("shards_reaped", "Shards with reaped certificates", "count", plotted=False),
            *CHECKS,
        ),
        upright=True,
    )

    operations: int
    strikes: int

    async def measure(self, bench: Bench) -> Row:
        async with open_scene(bench, _CLIENTS, self.operations) as scene:
            return await scene.run([Buckets(scene)], self.strikes, _KINDS)
