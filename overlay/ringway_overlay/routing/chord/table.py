"""A Chord host's view of the ring, and the routing decision. Pure."""

import bisect
from collections.abc import Container, Iterable, Iterator
from typing import Annotated

from msgspec import Meta

from ringway_overlay.identity import BITS, SPACE, Id
from ringway_overlay.link.contact import Contact
from ringway_overlay.routing.circle import clockwise, within
from ringway_overlay.routing.geometry import Parameters

# The paper keeps one. A few more let a host know which keys it holds a copy of.
PREDECESSORS = 6


class ChordParameters(Parameters, frozen=True, kw_only=True):
    successors: Annotated[int, Meta(ge=1, le=128)] = 20  # the paper's 2 log2(1,000)


class Ring:
    """One host's successors, predecessors and fingers."""

    def __init__(self, me: Id, length: int) -> None:
        self.me = me
        self.successors: list[Contact] = []  # nearest first, as are the predecessors
        self.predecessors: list[Contact] = []
        self.fingers: dict[int, Contact] = {}  # finger i is the owner of me + 2**i
        self._length = length
        self._ahead: tuple[list[int], list[Contact]] | None = None

    def set_successors(self, hosts: Iterable[Contact]) -> bool:
        """Take a list that starts at the successor, and say whether anything changed."""
        before, self.successors = self.successors, self._run(hosts, 1, self._length)
        self._ahead = None
        return before != self.successors

    def set_predecessors(self, hosts: Iterable[Contact]) -> bool:
        before, self.predecessors = self.predecessors, self._run(hosts, -1, PREDECESSORS)
        return before != self.predecessors

    def set_finger(self, index: int, host: Contact) -> bool:
        before = self.fingers.pop(index, None)
        if host.id != self.me:
            self.fingers[index] = host
        self._ahead = None
        return before != self.fingers.get(index)

    def drop_fingers(self, host: Id) -> bool:
        before = len(self.fingers)
        self.fingers = {i: finger for i, finger in self.fingers.items() if finger.id != host}
        self._ahead = None
        return len(self.fingers) < before

    def finger_indices(self) -> range:
        """The fingers that reach past the successor list, furthest first."""
        if not self.successors:
            return range(0)
        return range(BITS - 1, self._reach().bit_length() - 1, -1)

    def finger_start(self, index: int) -> Id:
        return Id((self.me + (1 << index)) % SPACE)

    def next_hops(self, key: Id, previous: Id | None, dead: Container[Id]) -> Iterator[Contact]:
        behind = [host for host in self.predecessors if host.id not in dead]
        if key == self.me or (behind and within(key, behind[0].id, self.me)):
            return
        offsets, hosts = self._hosts_ahead()
        sent_to_owner = previous is not None and within(key, previous, self.me)
        if sent_to_owner or all(host.id in dead for host in hosts):
            # The sender has not heard of hosts that joined just before us.
            reach = clockwise(key, self.me)
            yield from (host for host in reversed(behind) if clockwise(key, host.id) < reach)
            return
        # Straight to the owner if the successor list has it, and else to the closest host before.
        split = bisect.bisect_left(offsets, clockwise(self.me, key))
        listed = max(split, bisect.bisect_right(offsets, self._reach()))
        for host in (*hosts[split:listed], *reversed(hosts[:split]), *hosts[listed:]):
            if host.id not in dead:
                yield host

    def _reach(self) -> int:
        return clockwise(self.me, self.successors[-1].id) if self.successors else 0

    def _hosts_ahead(self) -> tuple[list[int], list[Contact]]:
        if self._ahead is None:
            known = (*self.fingers.values(), *self.successors)
            by_offset = {clockwise(self.me, host.id): host for host in known}
            offsets = sorted(by_offset)
            self._ahead = offsets, [by_offset[offset] for offset in offsets]
        return self._ahead

    def _run(self, hosts: Iterable[Contact], direction: int, length: int) -> list[Contact]:
        """The leading hosts that lie ever further from us. In a small ring the list soon wraps."""
        run: list[Contact] = []
        reached = 0
        for host in hosts:
            offset = direction * (host.id - self.me) % SPACE
            if offset <= reached or len(run) == length:
                break
            run.append(host)
            reached = offset
        return run
