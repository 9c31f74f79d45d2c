"""Whether every shard has the copies that it should, and whether they are equal."""

import functools
from collections import defaultdict
from collections.abc import Iterator, Sequence

from ringway.store.shard import WHOLE, ShardId, Vector, joined
from ringway_overlay.world.simulated import Machine
from ringway_tools.lab.store.tables import COPIES, Copy, copy_on, shards_on


def differences(hosts: Sequence[Machine], clients: Sequence[Machine]) -> Iterator[str]:
    on_hosts, everyones = copies_on(hosts), copies_on([*hosts, *clients])
    for shard, copies in everyones.items():
        wanted = len(hosts) if shard.number == WHOLE else min(COPIES, len(hosts))
        if not _are_equal(copies):
            yield f"the copies of {shard} differ"
        elif copies[0].vector and len(on_hosts[shard]) != wanted:
            yield f"{shard} is on {len(on_hosts[shard])} hosts, not {wanted}"


def copies_on(machines: Sequence[Machine]) -> dict[ShardId, list[Copy]]:
    copies = defaultdict(list)
    for machine in machines:
        for shard in shards_on(machine):
            copies[shard].append(copy_on(machine, shard))
    return copies


def _are_equal(copies: list[Copy]) -> bool:
    """Row for row, but for death certificates that one has reaped before another.

    A host whose clock is ahead may also have done so with values that expire.
    """
    reaped: Vector = functools.reduce(joined, (copy.reaped for copy in copies))
    expiring = {dot for copy in copies for dot, row in copy.rows.items() if row.expires}

    def essence(copy: Copy) -> object:
        rows = [(dot, row) for dot, row in copy.rows.items() if dot not in expiring]
        kept = {d: row for d, row in rows if row.value is not None or d[1] > reaped.get(d[0], 0)}
        return kept, copy.vector

    return all(essence(copy) == essence(copies[0]) for copy in copies)
