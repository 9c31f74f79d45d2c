"""The Kademlia invariant: the nearest buckets are exact, and no other is needlessly empty."""

import bisect
from collections.abc import Iterator, Sequence

from ringway_overlay.identity import BITS
from ringway_overlay.routing.geometry import Snapshot
from ringway_overlay.routing.kademlia.table import KademliaParameters


def check_buckets(hosts: Sequence[Snapshot], parameters: KademliaParameters) -> Iterator[str]:
    ids = sorted(each.host.id for each in hosts)
    live = {each.host for each in hosts}

    def subtree(id: int, height: int) -> range:
        """The places in `ids` of the hosts that differ from `id` only in its lowest bits."""
        low = id >> height << height
        return range(bisect.bisect_left(ids, low), bisect.bisect_left(ids, low + (1 << height)))

    for snapshot in hosts:
        me = snapshot.host.id
        unchecked = dict(snapshot.sections)
        for index in reversed(range(BITS)):
            within_reach = len(subtree(me, index + 1)) - 1
            if within_reach == 0:
                break
            population = len(subtree(me ^ (1 << index), index))
            bucket = unchecked.pop(f"bucket {index}", [])
            alive = sum(host in live for host in bucket)
            if within_reach <= parameters.k and not alive == len(bucket) == population:
                yield f"bucket {index} of {me.short} is not exactly its {population} hosts"
            elif population and not alive:
                yield f"bucket {index} of {me.short} has no live host"
        for name in unchecked:
            yield f"{name} of {me.short} holds only dead hosts"
