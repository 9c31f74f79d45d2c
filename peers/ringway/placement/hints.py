"""Naming a key's likely holders from what a host knows already, with no lookup."""

import functools
from collections.abc import Iterable
from typing import Any

from ringway_overlay.identity import Id
from ringway_overlay.link import Contact
from ringway_overlay.routing import Geometry

_MAX_KEYS = 4096
_MAX_EXTRA_HOSTS = 64


class HolderHints:
    """Whoever acts on one must have it checked by the host that it names."""

    def __init__(self, geometry: Geometry[Any]) -> None:
        self._geometry = geometry
        self._holders: dict[Id, list[Contact]] = {}
        self._acquaintances: dict[Id, Contact] = {}  # holders that our table lacks

    def holders(self, key: Id, count: int) -> list[Contact]:
        """Other hosts, best first: those that it was found at, or else the nearest that we know."""
        is_dead = self._geometry.overlay.is_dead
        found = [host for host in self._holders.get(key, ()) if not is_dead(host.id)]
        return found if len(found) >= count else self.nearest(key, count, found)

    def nearest(self, key: Id, count: int, others: Iterable[Contact] = ()) -> list[Contact]:
        geometry = self._geometry
        known = [*geometry.nearest(key, count), *others, *self._acquaintances.values()]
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
        self._holders[key] = [host for host in holders if host.id != self._geometry.me.id]
        _trim(self._holders, _MAX_KEYS)

    def meet(self, hosts: Iterable[Contact]) -> None:
        known = {host.id for host in self._geometry.contacts()}
        self._acquaintances.update((host.id, host) for host in hosts if host.id not in known)
        _trim(self._acquaintances, _MAX_EXTRA_HOSTS)

    def forget(self, host: Id) -> None:
        """It is silent. If it is not in our table, nobody will tell us that it has died."""
        self._acquaintances.pop(host, None)


def _trim(table: dict[Id, Any], size: int) -> None:
    while len(table) > size:
        del table[next(iter(table))]
