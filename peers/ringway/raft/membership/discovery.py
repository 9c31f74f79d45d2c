"""Finding the hosts that have a group's replicas.

Members are chosen by rank for the group's name, but they stay as the network changes. So the name's
present holders act as a cache: they are asked first, and one that knows nothing of use broadcasts
a search. That takes no other group's help, and no traffic while nobody is looking.

A host that starts with replicas searches too, as their groups may have been recovered without it.
"""

import contextlib
import functools
from dataclasses import dataclass, field

import trio

from ringway.raft import protocol
from ringway.raft.driver.host import RaftDriver
from ringway.raft.membership.admin import ReplicaAdmin
from ringway.raft.protocol import GroupSearch, HostReport, Locate, Standing, contacts_in
from ringway.service import HostContext
from ringway_overlay import codec
from ringway_overlay.errors import Error
from ringway_overlay.identity import Id
from ringway_overlay.link import Contact, Remote
from ringway_overlay.tasks import Signal

_TOPIC = "raft"
_SEARCH_INTERVAL = 2.0  # at least, between the starts of two searches for one group
_SEARCH_WAIT = 2.0  # for a first report. A broadcast that meets dead hosts takes far longer to end
_REPORT_TIMEOUT = 5.0  # for a searcher to take a report
_MAX_CACHED_GROUPS = 4096
_COST_OF_A_SEARCH = 0.02  # seconds of a tenant's budget, since it takes every host's time


@dataclass
class _GroupSearch:
    began: float
    hosts: dict[Id, Contact] = field(default_factory=dict)
    is_over: bool = False
    changed: Signal = field(default_factory=Signal)

    async def wait_until_over(self) -> None:
        while not self.is_over:
            await self.changed.wait()


class Discovery:
    def __init__(self, context: HostContext, driver: RaftDriver, admin: ReplicaAdmin) -> None:
        self._context, self._driver, self._admin = context, driver, admin
        self._searches: dict[str | None, _GroupSearch] = {}
        context.router.broadcaster.listeners[_TOPIC] = self._on_search
        context.rpc.serve(protocol.LOCATE, self._on_locate)
        context.rpc.serve(protocol.SIGHTED, self._on_sighted)
        self._first_search = self.search(None) if driver.running else None

    async def wait_for_later_epochs(self) -> None:
        """A host that has just started serves nobody until it has asked about recoveries."""
        if (search := self._first_search) and not search.is_over:
            with trio.move_on_at(search.began + _SEARCH_WAIT):
                await search.wait_until_over()

    def search(self, group: str | None) -> _GroupSearch:
        """Start a search, unless one has just begun. It finds the replicas that have any data."""
        search, now = self._searches.get(group), trio.current_time()
        if not search or now > search.began + _SEARCH_INTERVAL:
            self._searches.pop(group, None)
            if len(self._searches) >= _MAX_CACHED_GROUPS:
                del self._searches[next(iter(self._searches))]
            search = self._searches[group] = _GroupSearch(now)
            self._context.start(functools.partial(self._broadcast, group, search))
        return search

    async def find_all(self, group: str) -> list[Contact]:
        search = self.search(group)
        await search.wait_until_over()
        return list(search.hosts.values())

    async def _broadcast(self, group: str | None, search: _GroupSearch) -> None:
        message = codec.encode(GroupSearch(self._context.me, group))
        with contextlib.suppress(Error):
            await self._context.router.broadcaster.send(_TOPIC, message)
        search.is_over = True
        search.changed.notify()

    async def _on_search(self, payload: bytes) -> None:
        with contextlib.suppress(Error), trio.move_on_after(_REPORT_TIMEOUT):
            search = codec.decode(payload, GroupSearch)
            report = self._admin.report(search.group)
            wanted = (each for each in report.replicas if search.group or each.epoch.number)
            if replicas := [each for each in wanted if each.position[1]]:
                report = HostReport(report.host, report.epoch, replicas)
                await self._context.router.call(search.searcher, protocol.SIGHTED, report)

    def _on_sighted(self, _: Remote, report: HostReport) -> None:
        for replica in report.replicas:
            name = replica.group.name
            self._driver.hear_of(name, replica.epoch)
            if (ours := self._driver.running.get(name)) and replica.standing is Standing.SOUND:
                ours.meet(replica.member, report.host)
            if search := self._searches.get(name):
                search.hosts[report.host.id] = report.host
                search.changed.notify()

    async def _on_locate(self, caller: Remote, request: Locate) -> list[Contact]:
        name, driver = request.group, self._driver
        driver.machine_of(name).admit(caller.chain, name)
        replica, search = driver.running.get(name), self._searches.get(name)
        if replica and replica.core.log.last_index and not request.again:
            return contacts_in(replica.core.log.configuration)
        if request.again or not (search and search.hosts):
            self._context.budgets.require(caller.chain.tenant)
            if (started := self.search(name)) is not search:
                self._context.budgets.spend(caller.chain.tenant, _COST_OF_A_SEARCH)
            search = started
        assert search
        with trio.move_on_after(_SEARCH_WAIT):
            while not (search.is_over or (search.hosts and not request.again)):
                await search.changed.wait()
        return list(search.hosts.values())
