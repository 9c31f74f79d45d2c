"""A Kademlia overlay in which every bucket is as full as it can be."""

from collections.abc import Sequence
from random import Random

from ringway_overlay.identity import BITS, Id
from ringway_overlay.link import Contact
from ringway_overlay.routing.circle import Circle
from ringway_overlay.routing.kademlia.table import Buckets, KademliaParameters


class Tree(Circle):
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


class IdealBuckets:
    def __init__(
        self, hosts: Sequence[Contact], parameters: KademliaParameters, random: Random
    ) -> None:
        self._tree = Tree(hosts)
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
