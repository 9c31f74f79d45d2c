"""Naming a key's likely holders from what a host knows already, with no lookup."""

import functools
from collections.abc import Iterable
from typing import Any

from ringway_overlay.identity import Id
from ringway_overlay.link import Contact
from ringway_overlay.routing import Geometry

_MAX_KEYS = 4096  # whose holders are remembered
_MAX_EXTRA_HOSTS = 64  # that are remembered beside those in the routing table


class HolderHints:
    """A cache of likely holders. A hint may be wrong, so the host that it names must check it."""

    def __init__(self, geometry: Geometry[Any]) -> None:
        self._geometry = geometry
        self._holders: dict[Id, list[Contact]] = {}
        self._extra_hosts: dict[Id, Contact] = {}  # holders that the routing table lacks

    def holders(self, key: Id, count: int) -> list[Contact]:
        """Other hosts, best first: where the key was last found, or else the nearest known."""
        is_dead = self._geometry.overlay.is_dead
        found = [host for host in self._holders.get(key, ()) if not is_dead(host.id)]
        return found if len(found) >= count else self.nearest(key, count, found)

    def nearest(self, key: Id, count: int, others: Iterable[Contact] = ()) -> list[Contact]:
        geometry = self._geometry
        known = [*geometry.nearest(key, count), *others, *self._extra_hosts.values()]
        nearest: dict[Id, Contact] = {}
        for host in sorted(known, key=functools.partial(geometry.distance, key)):
            if len(nearest) >= count:
                break
            if host.id != geometry.me.id and not geometry.overlay.is_dead(host.id):
                nearest.setdefault(host.id, host)
        return list(nearest.values())

    def knows(self, key: Id) -> bool:
        return key in self._holders

    def confirm(self, key: Id, holders: Iterable[Contact]) -> None:
        """Remember the hosts at which a key was found."""
        self._holders[key] = [host for host in holders if host.id != self._geometry.me.id]
        _trim(self._holders, _MAX_KEYS)

    def meet(self, hosts: Iterable[Contact]) -> None:
        """Remember hosts that a redirect has named."""
        known = {host.id for host in self._geometry.contacts()}
        self._extra_hosts.update((host.id, host) for host in hosts if host.id not in known)
        _trim(self._extra_hosts, _MAX_EXTRA_HOSTS)

    def forget(self, host: Id) -> None:
        """Drop a silent host. Liveness checks cover only the hosts in the routing table."""
        self._extra_hosts.pop(host, None)


def _trim(table: dict[Id, Any], size: int) -> None:
    while len(table) > size:
        del table[next(iter(table))]
