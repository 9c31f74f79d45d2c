"""A Pastry host's state, and the routing decision of the paper's section 2.2. Pure."""

from collections.abc import Container, Iterator
from typing import Annotated

from msgspec import Meta

from ringway_overlay.identity import BITS, SPACE, Id
from ringway_overlay.link.contact import Contact
from ringway_overlay.routing.geometry import Parameters
from ringway_overlay.routing.pastry.leaves import SIDES, LeafSet, distance
from ringway_overlay.routing.pastry.prefixes import PrefixTable, shared_digits


class PastryParameters(Parameters, frozen=True, kw_only=True):
    b: Annotated[int, Meta(ge=1, le=8)] = 4  # bits in a digit; both defaults are the paper's
    # With fewer than two a side, a host would not know the others that hold its keys.
    leaves: Annotated[int, Meta(ge=4, le=128, multiple_of=2)] = 16


class PastryState:
    """One host's leaf set and routing table."""

    def __init__(self, me: Id, parameters: PastryParameters) -> None:
        self.me = me
        self.leaves = LeafSet(me, parameters.leaves)
        self.prefixes = PrefixTable(me, parameters.b)
        self._b = parameters.b

    def hosts(self) -> list[Contact]:
        return list({host.id: host for host in (*self.prefixes, *self.leaves)}.values())

    def useful_rows(self) -> range:
        """The rows that reach past the leaf set. Lookups never use the others."""
        ends = (end for side in SIDES for end in self.leaves.side(side)[-1:])
        return range(max((self.prefixes.row_of(end.id) + 1 for end in ends), default=0))

    def next_hops(self, key: Id, previous: Id | None, dead: Container[Id]) -> Iterator[Contact]:
        mine = distance(key, self.me)
        closer = [h for h in self.hosts() if distance(key, h.id) < mine and h.id not in dead]
        closer.sort(key=lambda host: distance(key, host.id))
        digits = shared_digits(key, self.me, self._b)
        # Only a leaf set sends a lookup to a shorter prefix. Ours may disagree with it for a
        # moment, and going by prefix again would then lead straight back.
        closing_in = previous is not None and shared_digits(key, previous, self._b) > digits
        if not closer or closing_in or self.leaves.covers(key):
            yield from closer
            return
        entry = self.prefixes.entry_for(key)
        best = [entry.host] if entry and entry.host.id not in dead else []
        # The paper's rare case, which also supplies the spares for a slow hop.
        rest = [h for h in closer if shared_digits(key, h.id, self._b) >= digits and h not in best]
        yield from (best + rest) or closer

    def progress(self, key: Id, host: Id, previous: Id | None) -> int:
        """Digits to go, then distance. The hop to a leaf may give digits up, but is no setback."""
        steps = (host,) if previous is None else (host, previous)
        digits = max(shared_digits(key, step, self._b) for step in steps)
        return (BITS - digits) * 2 * SPACE + distance(key, host)
