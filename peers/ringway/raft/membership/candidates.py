"""The hosts that could be a group's members, and the choice among them.

The overlay only suggests: hosts are taken by rank for the group's name, except that newcomers go
last, since a host that has been up for long is likelier to stay. What is learned of the hosts is
shared by all the groups that ask at one time.
"""

import contextlib
import functools
import math
from collections.abc import Callable, Iterable

import trio

from ringway.raft import protocol
from ringway.raft.core.messages import MemberId
from ringway.raft.driver.host import RaftDriver
from ringway.raft.protocol import Invitation, Standing
from ringway.service import HostContext
from ringway_overlay.errors import Error, Unavailable
from ringway_overlay.identity import Id
from ringway_overlay.link import Contact, Unreachable
from ringway_overlay.tasks import SingleFlight, for_each

CENSUS_SIZE = 32  # hosts: twice as many as the largest group has voters

_CENSUS_LIFETIME = 5.0  # unless the neighbours change
_EXTRA_CANDIDATES = 3  # that are asked for their uptime, beyond those that are needed
_LONG_UPTIME = 600.0  # from which on rank alone decides
_UPTIME_MARGIN = 20.0  # within which hosts count as having started together
_CALL_TIMEOUT = 3.0  # for a candidate, which is passed over if it is slow


class Candidates:
    def __init__(
        self, context: HostContext, driver: RaftDriver, is_retired: Callable[[Id], bool]
    ) -> None:
        self._context, self._driver, self._is_retired = context, driver, is_retired
        self._census: tuple[float, list[Contact]] = -math.inf, []
        self._census_flight = SingleFlight[None, list[Contact]](context.start)
        self._uptime_flights = SingleFlight[Id, float](context.start)

    def in_routing_table(self) -> dict[Id, Contact]:
        geometry = self._context.router.geometry
        return self.unretired([geometry.me, *geometry.contacts()])

    async def census(self) -> dict[Id, Contact]:
        """All the live hosts of a small network, by one lookup."""

        async def count() -> list[Contact]:
            hosts = await self._context.router.holders(self._context.me.id, CENSUS_SIZE)
            self._census = trio.current_time(), hosts
            return hosts

        counted_at, hosts = self._census
        if trio.current_time() > counted_at + _CENSUS_LIFETIME:
            hosts = await self._census_flight.join(None, count)
        return self.unretired(hosts)

    def forget_census(self) -> None:
        self._census = -math.inf, []

    def unretired(self, hosts: Iterable[Contact]) -> dict[Id, Contact]:
        return {host.id: host for host in hosts if not self._is_retired(host.id)}

    async def uptimes(self, hosts: Iterable[Contact]) -> dict[Id, float | None]:
        """Of those hosts that answer. It is None for a host that is leaving, or cannot write."""
        uptimes: dict[Id, float | None] = {}

        async def ask(host: Contact) -> None:
            call = functools.partial(self._context.router.call, host, protocol.UPTIME, None)
            with contextlib.suppress(Error), trio.move_on_after(_CALL_TIMEOUT):
                try:
                    uptimes[host.id] = await self._uptime_flights.join(host.id, call)
                except Unavailable as error:
                    if not isinstance(error, Unreachable):
                        uptimes[host.id] = None

        await for_each(hosts, ask)
        return uptimes

    async def recruit(
        self, invitation: Invitation, hosts: Iterable[Contact], count: int
    ) -> dict[MemberId, Contact]:
        """Get empty replicas on up to so many of these hosts."""
        name, router = invitation.group.name, self._context.router
        distance = functools.partial(router.geometry.distance, Id.of(name.encode()))
        waiting = sorted(self.unretired(hosts).values(), key=distance)
        members: dict[MemberId, Contact] = {}

        async def invite(host: Contact) -> None:
            with contextlib.suppress(Error), trio.move_on_after(_CALL_TIMEOUT):
                report = await router.call(host, protocol.INVITE, invitation)
                self._driver.hear_of(name, report.latest_epoch)
                is_new = report.standing is Standing.SOUND and not report.position[1]
                if is_new and report.epoch == invitation.epoch:
                    members[report.member] = host.plain()

        while waiting and (lacking := count - len(members)):
            if len(waiting) > lacking:
                front = slice(lacking + _EXTRA_CANDIDATES)
                waiting[front] = await self._willing(waiting[front])
            chosen, waiting = waiting[:lacking], waiting[lacking:]
            await for_each(chosen, invite)
        return dict(sorted(members.items()))

    async def _willing(self, hosts: list[Contact]) -> list[Contact]:
        """Those that would take a replica, in their order but for the newcomers, which go last."""
        uptimes = {id: up for id, up in (await self.uptimes(hosts)).items() if up is not None}
        oldest = min(max(uptimes.values(), default=0), _LONG_UPTIME)
        willing = (host for host in hosts if host.id in uptimes)
        return sorted(willing, key=lambda host: uptimes[host.id] + _UPTIME_MARGIN < oldest / 2)
