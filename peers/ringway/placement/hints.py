"""Naming a key's likely holders from what a peer knows already, with no lookup."""

import abc
import functools
from collections.abc import Iterable
from typing import Any

from ringway_overlay.identity import Id
from ringway_overlay.link import Contact
from ringway_overlay.routing import Geometry, Router
from ringway_overlay.tasks import ExpiringSet

_MAX_KEYS = 4096  # whose holders are remembered
_MAX_EXTRA_HOSTS = 64  # that are remembered beside those in the routing table
_DEMOTION_PERIOD = 60.0  # for which a host that was late, or refused, is asked last


class HolderHints(abc.ABC):
    """A cache of likely holders. A hint may be wrong, so the host that it names must check it."""

    def __init__(self) -> None:
        self._demoted = ExpiringSet[Id](_DEMOTION_PERIOD)
        self._holders: dict[Id, list[Contact]] = {}

    @abc.abstractmethod
    def holders(self, key: Id, count: int) -> list[Contact]:
        """A new list of other hosts, best first: where the key was last found, or else a guess."""

    @abc.abstractmethod
    def confirm(self, key: Id, holders: Iterable[Contact]) -> None:
        """Remember the hosts at which a key was found."""

    @abc.abstractmethod
    def meet(self, hosts: Iterable[Contact]) -> None:
        """Hear of hosts that a redirect has named."""

    def knows(self, key: Id) -> bool:
        return key in self._holders

    def demote(self, host: Id) -> None:
        self._demoted.add(host)

    def put_demoted_last(self, hosts: list[Contact]) -> None:
        """The last of all is then the host that was demoted last."""
        if demoted := self._demoted.added_within(_DEMOTION_PERIOD):
            places = {host: place for place, host in enumerate(demoted)}
            hosts.sort(key=lambda host: places.get(host.id, -1))

    def _keep(self, key: Id, holders: list[Contact]) -> None:
        self._holders[key] = holders
        _trim(self._holders, _MAX_KEYS)


class HostHints(HolderHints):
    """A host guesses from its routing table."""

    def __init__(self, geometry: Geometry[Any]) -> None:
        super().__init__()
        self._geometry = geometry
        self._extra_hosts: dict[Id, Contact] = {}  # holders that the routing table lacks

    def holders(self, key: Id, count: int) -> list[Contact]:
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

    def confirm(self, key: Id, holders: Iterable[Contact]) -> None:
        self._keep(key, [host for host in holders if host.id != self._geometry.me.id])

    def meet(self, hosts: Iterable[Contact]) -> None:
        known = {host.id for host in self._geometry.contacts()}
        self._extra_hosts.update((host.id, host) for host in hosts if host.id not in known)
        _trim(self._extra_hosts, _MAX_EXTRA_HOSTS)

    def demote(self, host: Id) -> None:
        """Liveness checks cover only the hosts in the routing table, so any other is dropped."""
        super().demote(host)
        self._extra_hosts.pop(host, None)


class ClientHints(HolderHints):
    """A client has no table, so it tries any hosts that it knows, and is redirected.

    It puts all hosts in one order, whatever the key. So its requests go to as few hosts as they
    can, and share batches, while other clients prefer other hosts.
    """

    def __init__(self, me: Id, router: Router) -> None:
        super().__init__()
        self._me = me
        self._router = router

    def holders(self, key: Id, count: int) -> list[Contact]:
        found = [*self._holders.get(key, ())]
        if len(found) < count:
            ids = {host.id for host in found}
            found += self._in_order(h for h in self._router.known_hosts() if h.id not in ids)
        return found[:count]

    def confirm(self, key: Id, holders: Iterable[Contact]) -> None:
        self._keep(key, self._in_order(holders))

    def meet(self, hosts: Iterable[Contact]) -> None:
        """Without a geometry, a host says nothing of the holders of other keys."""

    def _in_order(self, hosts: Iterable[Contact]) -> list[Contact]:
        return sorted(hosts, key=lambda host: host.id ^ self._me)


def _trim(table: dict[Id, Any], size: int) -> None:
    while len(table) > size:
        del table[next(iter(table))]
