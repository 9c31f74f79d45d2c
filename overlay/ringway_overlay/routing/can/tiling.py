"""Who holds which zone: the few that a host knows of, or all of them. Pure."""

from collections.abc import Iterable, Iterator

from ringway_overlay.link.contact import Contact
from ringway_overlay.routing.can.torus import Face, Torus
from ringway_overlay.routing.can.zones import Zone, zones_of


class Tiling:
    """The split tree, with the holder of each known zone at its leaves."""

    def __init__(self, torus: Torus, hosts: Iterable[Contact]) -> None:
        self._torus = torus
        self._holders: dict[Zone, Contact] = {}
        self._split: set[Zone] = set()  # the tree's inner nodes
        for host in hosts:
            self.place(host)

    def place(self, host: Contact) -> None:
        for zone in zones_of(host):
            self._holders[zone] = host
            self._split.update(zone[:depth] for depth in range(len(zone)))

    def remove(self, host: Contact) -> None:
        """Make way for the halves of a host's zones."""
        for zone in zones_of(host):
            del self._holders[zone]

    def holder(self, zone: Zone) -> Contact | None:
        """The host that holds all of a zone: of several, the one that holds least besides."""
        found = None
        for depth in range(len(zone) + 1):
            found = self._holders.get(zone[:depth], found)
            if zone[:depth] not in self._split:
                break
        return found

    def around(self, host: Contact) -> list[Contact]:
        """The other hosts that share a face with this one."""
        found = {holder.id: holder for _, holder in self._border(host) if holder}
        found.pop(host.id, None)
        return list(found.values())

    def gaps(self, host: Contact) -> list[Zone]:
        """The path of one key in each stretch of a host's border that nobody holds."""
        return [self._torus.corner(face) for face, holder in self._border(host) if not holder]

    def _border(self, host: Contact) -> Iterator[tuple[Face, Contact | None]]:
        faces = [face for zone in zones_of(host) for face in self._torus.facing(zone)]
        while faces:
            face = faces.pop()
            holder = self.holder(face.zone)
            if not holder and face.zone in self._split:
                faces += self._torus.parts(face)
            else:
                yield face, holder
