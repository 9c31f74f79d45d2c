"""The space as a circle, for the geometries that see it so. Pure."""

import bisect
from collections.abc import Iterable, Iterator, Sequence

from ringway_overlay import codec
from ringway_overlay.identity import SPACE, Id
from ringway_overlay.link import Contact


def clockwise(start: int, end: int) -> int:
    return (end - start) % SPACE


def within(key: int, after: int, up_to: int) -> bool:
    """Whether the key is in the arc (after, up_to]."""
    return 0 < clockwise(after, key) <= clockwise(after, up_to)


def divide_arc(
    me: Contact, known: Iterable[Contact], scope: bytes | None
) -> Iterator[tuple[Contact, bytes]]:
    """Broadcast on a circle (El-Ansary et al.): each known host gets the arc up to the next one.

    It reaches every host once, provided that each knows the hosts on either side of it.
    """
    first, last = codec.decode(scope, tuple[Id, Id]) if scope else (me.id, Id((me.id - 1) % SPACE))
    inside = (h for h in (*known, me) if clockwise(first, h.id) <= clockwise(first, last))
    hosts = sorted(inside, key=lambda host: clockwise(first, host.id))
    for host, following in zip(hosts, [*hosts[1:], None], strict=False):
        start = first if host is hosts[0] else host.id
        end = Id((following.id - 1) % SPACE) if following else last
        if host is not me:
            yield host, codec.encode((start, end))


class Circle:
    """All hosts in order, by global knowledge."""

    def __init__(self, hosts: Sequence[Contact]) -> None:
        self.hosts = sorted(hosts, key=lambda host: host.id)
        self._ids = [host.id for host in self.hosts]

    def place(self, position: int) -> int:
        """The index of the first host at or after a position: the length, if there is none."""
        return bisect.bisect_left(self._ids, position)

    def between(self, start: int, stop: int) -> range:
        return range(self.place(start), self.place(stop))

    def successor(self, position: int) -> Contact:
        return self.hosts[self.place(position) % len(self.hosts)]

    def beside(self, host: Id, direction: int, count: int) -> list[Contact]:
        """The next hosts in a direction, 1 or -1, nearest first."""
        place, size = self.place(host), len(self.hosts)
        return [self.hosts[(place + direction * n) % size] for n in range(1, min(count + 1, size))]
