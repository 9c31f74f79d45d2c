"""A converged Kademlia overlay, from global knowledge. Pure.

`ConvergedBuckets` makes every bucket as full as it can be. `check_buckets` asks less of real
tables: the nearest buckets are exact, and no other bucket is needlessly empty.
"""

from collections.abc import Iterator, Sequence
from random import Random

from ringway_overlay.identity import BITS, Id
from ringway_overlay.link import Contact
from ringway_overlay.routing.circle import Circle
from ringway_overlay.routing.geometry import Snapshot
from ringway_overlay.routing.kademlia.table import Buckets, KademliaParameters


class IdTree(Circle):
    """All hosts, as the leaves of the binary tree of their ids."""

    def subtree(self, position: int, height: int) -> range:
        """The places of the hosts that differ from a position only in its lowest bits."""
        low = position >> height << height
        return self.between(low, low + (1 << height))

    def buckets(self, host: Id) -> dict[int, range]:
        """The places of all hosts that belong in each of a host's buckets, furthest first."""
        buckets = {}
        for index in reversed(range(BITS)):
            if len(self.subtree(host, index + 1)) == 1:
                break
            buckets[index] = self.subtree(host ^ (1 << index), index)
        return buckets


class ConvergedBuckets:
    def __init__(
        self, hosts: Sequence[Contact], parameters: KademliaParameters, random: Random
    ) -> None:
        self._tree = IdTree(hosts)
        self._k = parameters.k
        self._salt = random.getrandbits(BITS)

    def table(self, host: Id) -> Buckets:
        table, random = Buckets(host, self._k), Random(host ^ self._salt)
        for places in self._tree.buckets(host).values():
            for place in random.sample(places, min(self._k, len(places))):
                table.add(self._tree.hosts[place], 0.0)
        return table

    def owner(self, key: Id) -> Id:
        position: int = key
        for height in reversed(range(BITS)):
            if not self._tree.subtree(position, height):
                position ^= 1 << height
            if len(places := self._tree.subtree(position, height)) == 1:
                break
        return self._tree.hosts[places[0]].id


def check_buckets(hosts: Sequence[Snapshot], parameters: KademliaParameters) -> Iterator[str]:
    live = {each.host.id: each.host for each in hosts}
    tree = IdTree(list(live.values()))
    for snapshot in hosts:
        me, unchecked, within_reach = snapshot.host.id, dict(snapshot.sections), 0
        for index, places in reversed(tree.buckets(me).items()):
            within_reach += len(places)
            bucket = unchecked.pop(f"bucket {index}", [])
            alive = sum(live.get(host.id) == host for host in bucket)
            if within_reach <= parameters.k and not alive == len(bucket) == len(places):
                yield f"bucket {index} of {me.short} is not exactly its {len(places)} hosts"
            elif places and not alive:
                yield f"bucket {index} of {me.short} has no live host"
        for name in unchecked:
            yield f"{name} of {me.short} holds only dead hosts"
