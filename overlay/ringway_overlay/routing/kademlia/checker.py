"""The Kademlia invariant: the nearest buckets are exact, and no other is needlessly empty."""

from collections.abc import Iterator, Sequence

from ringway_overlay.routing.geometry import Snapshot
from ringway_overlay.routing.kademlia.ideal import Tree
from ringway_overlay.routing.kademlia.table import KademliaParameters


def check_buckets(hosts: Sequence[Snapshot], parameters: KademliaParameters) -> Iterator[str]:
    live = {each.host.id: each.host for each in hosts}
    tree = Tree(list(live.values()))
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
