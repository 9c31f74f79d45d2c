"""A leader's care for its group's membership, and a host's departure from its groups.

`membership` decides each step. This module finds out what it needs to know, and takes the step. A
group is reviewed when something happens to it or to the host's neighbours, so a group that is whole
costs nothing.
"""

import contextlib
import functools
import logging
import math
from collections.abc import Collection, Iterable
from typing import NoReturn

import trio

from ringway.raft import protocol
from ringway.raft.core.messages import Configuration, MemberId
from ringway.raft.driver.host import TICK, RaftDriver
from ringway.raft.driver.leadership import Leadership
from ringway.raft.driver.replica import RunningReplica
from ringway.raft.membership.plan import (
    MemberHealth,
    MembershipStep,
    NewMembers,
    next_step,
    voters_among,
)
from ringway.raft.protocol import (
    Epoch,
    GroupSpec,
    Invitation,
    Leaving,
    MayLeave,
    Removed,
    Standing,
    contacts_in,
    host_of,
)
from ringway.service import HostContext
from ringway_overlay.errors import Error, Unavailable
from ringway_overlay.identity import Id
from ringway_overlay.link import Contact
from ringway_overlay.tasks import Backoff, SingleFlight, for_each

REPLACE_AFTER = 20.0  # out of reach. It outlasts a restart, and is short beside a host's lifetime

_CENSUS_SIZE = 32  # hosts: twice as many as the largest group has voters
_CENSUS_LIFETIME = 5.0  # unless the neighbours change
_CENSUS_INTERVAL = 120.0  # while a group could be larger, in case a distant host has joined
_SETTLING_TIME = 0.1  # after a change of neighbours, so that several share one review
_CANDIDATES_ASKED = 3  # for their uptime, beyond those that are needed
_LONG_UPTIME = 600.0  # from which on rank alone decides
_CALL_TIMEOUT = 3.0  # for a candidate, which is passed over if it is slow
_LONGEST_RETRY_DELAY = 2.0
_HANDOVER_TIMEOUT = 60.0  # for a leaving host's groups to copy themselves to a spare one
_LEADERLESS_TIMEOUT = 1.5  # after which a leaving host stops waiting for a group's election
_LEAVING_INTERVAL = 0.2  # between a leaving host's notices

_log = logging.getLogger("ringway")


class Rebalancer:
    def __init__(self, context: HostContext, driver: RaftDriver) -> None:
        self.retired: Collection[Id] = ()
        self.is_leaving = False
        self._context, self._driver = context, driver
        self._reviews: dict[str, bool] = {}  # under way, each with whether to go round again
        self._census: tuple[float, list[Contact]] = -math.inf, []
        self._census_flight = SingleFlight[None, list[Contact]](context.start)
        self._next_review = math.inf
        driver.observers.append(self.review)
        context.start(self._follow_neighbours)

    def review(self, group: str) -> None:
        replica = self._driver.running.get(group)
        if replica and replica.leadership and not self._context.is_closed:
            if group not in self._reviews:
                self._context.start(functools.partial(self._review, group))
            self._reviews[group] = True

    def review_all(self) -> None:
        self._census = -math.inf, []
        for group in self._driver.running:
            self.review(group)

    async def recruit(
        self, group: GroupSpec, epoch: Epoch, commit: int, hosts: Iterable[Contact], count: int
    ) -> dict[MemberId, Contact]:
        """Get empty replicas on up to so many of these hosts: by rank, but newcomers last."""
        key, distance = Id.of(group.name.encode()), self._context.router.geometry.distance
        willing = {host.id: host for host in hosts if host.id not in self.retired}
        ranked = sorted(willing.values(), key=functools.partial(distance, key))
        members: dict[MemberId, Contact] = {}

        async def invite(host: Contact) -> None:
            with contextlib.suppress(Error), trio.move_on_after(_CALL_TIMEOUT):
                invitation = Invitation(group, epoch, commit)
                report = await self._context.router.call(host, protocol.INVITE, invitation)
                self._driver.hear_of(group.name, report.latest_epoch)
                is_new = report.standing is Standing.SOUND and not report.position[1]
                if is_new and report.epoch == epoch:
                    members[report.member] = host.plain()

        while ranked and (lacking := count - len(members)):
            asked, ranked = (
                ranked[: lacking + _CANDIDATES_ASKED],
                ranked[lacking + _CANDIDATES_ASKED :],
            )
            chosen = await self._by_uptime(asked) if len(asked) > lacking else asked
            ranked = chosen[lacking:] + ranked
            await for_each(chosen[:lacking], invite)
        return dict(sorted(members.items()))

    async def leave(self) -> None:
        """Hand over the leaderships, and wait for any group that needs time to do without us."""
        self.is_leaving = True
        with trio.move_on_after(_HANDOVER_TIMEOUT):
            await for_each(list(self._driver.running.values()), self._leave)
        self._driver.transport.suspend()

    async def _leave(self, replica: RunningReplica) -> None:
        core, give_up_at = replica.core, trio.current_time() + _LEADERLESS_TIMEOUT
        while core.me in core.log.configuration.voters or replica.leadership:
            if replica.may_leave or replica.is_stopped or self._driver.disk_trouble:
                return
            if replica.leadership:
                self.review(replica.name)
            elif core.trusts_leader and core.leader:
                replica.send(core.leader, Leaving())
                self._driver.transport.flush()
            elif core.is_idle or trio.current_time() > give_up_at:
                return
            if core.trusts_leader:
                give_up_at = trio.current_time() + _LEADERLESS_TIMEOUT
            await replica.changed.wait_at_most(_LEAVING_INTERVAL)

    async def _follow_neighbours(self) -> NoReturn:
        neighbours = self._context.router.neighbourhood.changed
        while True:
            await neighbours.wait_at_most(_CENSUS_INTERVAL if self._driver.running else math.inf)
            if self._driver.running:
                await trio.sleep(_SETTLING_TIME)
                self._driver.transport.hurry_if_linked()
                self.review_all()

    async def _review(self, group: str) -> None:
        backoff = Backoff(self._context.world.random, TICK, _LONGEST_RETRY_DELAY)
        while (replica := self._driver.running.get(group)) and (leadership := replica.leadership):
            self._reviews[group], before = False, replica.core.log.configuration
            with contextlib.suppress(Unavailable):
                if await self._take_step(replica, leadership) and not self._reviews[group]:
                    self._let_leave(replica)
                    break
            if replica.core.log.configuration is before and not self._reviews[group]:
                await backoff.wait()
            else:
                backoff = Backoff(self._context.world.random, TICK, _LONGEST_RETRY_DELAY)
                await trio.lowlevel.checkpoint()
        del self._reviews[group]

    async def _take_step(self, replica: RunningReplica, leadership: Leadership) -> bool:
        """Return whether there is nothing more to do."""
        core, most = replica.core, replica.record.group.voters
        while core.commit < core.log.configured_at or core.log.term_at(core.commit) != core.term:
            if leadership.ended.is_set():
                return False
            await leadership.progressed.wait()
        configuration, hosts = core.log.configuration, self._known_hosts()
        if len(configuration.voters) < most and len(hosts) < _CENSUS_SIZE:
            hosts |= await self._count_hosts()
        health = {member: self._health_of(replica, member) for member in configuration.members}
        staying = sum(health[each] is not MemberHealth.RETIRED for each in configuration.voters)
        size = min(most, max(voters_among(len(hosts), most), staying - 1 | 1))
        step = next_step(configuration, health, size, has_spare=True)
        if step is MembershipStep.RECRUIT:
            if await self._add_learner(replica, leadership, health):
                return False
            step = next_step(configuration, health, size, has_spare=False)
        if isinstance(step, MembershipStep):
            await leadership.progressed.wait_at_most(TICK)
            return False
        step = step or NewMembers(configuration.voters, configuration.learners)
        return not await self._reconfigure(replica, leadership, step, {})

    def _health_of(self, replica: RunningReplica, member: MemberId) -> MemberHealth:
        host = host_of(member)
        if member in replica.absent:
            return MemberHealth.ABSENT
        if host in self.retired:
            return MemberHealth.RETIRED
        if (since := self._driver.transport.down_since(host)) is not None:
            if trio.current_time() >= since + REPLACE_AFTER:
                return MemberHealth.DEAD
            self._review_at(since + REPLACE_AFTER)
            return MemberHealth.SILENT
        if self.is_leaving if member == replica.core.me else member in replica.leaving:
            return MemberHealth.LEAVING
        return MemberHealth.SOUND if replica.core.is_caught_up(member) else MemberHealth.BEHIND

    def _review_at(self, when: float) -> None:
        def review() -> None:
            if when == self._next_review:
                self._next_review = math.inf
                self.review_all()

        if when < self._next_review:
            self._next_review = when
            self._context.world.timers.call_at(when, review)

    async def _add_learner(
        self, replica: RunningReplica, leadership: Leadership, health: dict[MemberId, MemberHealth]
    ) -> bool:
        """The routing table comes first, as it costs no traffic."""
        core, record = replica.core, replica.record
        taken = {host_of(each) for each in health if health[each] is not MemberHealth.ABSENT}
        for is_counted in (False, True):
            hosts = await self._count_hosts() if is_counted else self._known_hosts()
            spare = [host for id, host in hosts.items() if id not in taken]
            # A leader that has been deposed must not have a host drop a replica that is needed.
            if spare and not await leadership.confirm():
                raise Unavailable("this host no longer leads")
            if new := await self.recruit(record.group, record.epoch, core.commit, spare, 1):
                step = NewMembers(core.log.configuration.voters, tuple(new))
                return await self._reconfigure(replica, leadership, step, new)
            taken |= hosts.keys()
        return False

    async def _reconfigure(
        self,
        replica: RunningReplica,
        leadership: Leadership,
        step: NewMembers,
        new: dict[MemberId, Contact],
    ) -> bool:
        """Return whether anything has changed, if only an address."""
        core, transport, old = replica.core, self._driver.transport, replica.core.log.configuration
        known = dict(zip(old.members, contacts_in(old), strict=True)) | new
        hosts = (transport.contact_of(host_of(m)) or known[m] for m in step.voters + step.learners)
        addresses = tuple(host.addresses for host in hosts)
        if (configuration := Configuration(step.voters, step.learners, addresses)) == old:
            return False
        if leadership.ended.is_set():
            raise Unavailable("this host no longer leads")
        index = core.reconfigure(configuration)
        replica.wake()
        while core.commit < index and not leadership.ended.is_set():
            await leadership.progressed.wait()
        if core.commit >= index and core.log.configuration_at(core.commit) == configuration:
            for member in sorted({*old.members} - {*configuration.members}):
                self._dismiss(replica, member)
        return True

    def _dismiss(self, replica: RunningReplica, member: MemberId) -> None:
        _log.info("host %s is no longer in the group %s", host_of(member).short, replica.name)
        replica.absent.discard(member)
        if member == replica.core.me:
            self._driver.drop(replica.name, member, replica.core.commit)
        else:
            replica.send(member, Removed(replica.core.commit))
            self._driver.transport.flush()

    def _let_leave(self, replica: RunningReplica) -> None:
        core = replica.core
        for member in sorted(replica.leaving):
            replica.send(member, MayLeave())
        if self.is_leaving and core.takes_requests:
            voters = core.log.configuration.voters
            sound = [v for v in voters if self._health_of(replica, v) <= MemberHealth.BEHIND]
            if sound:
                core.transfer(max(sound, key=core.match_of))
            else:
                replica.may_leave = True
                replica.changed.notify()
        replica.wake()

    def _known_hosts(self) -> dict[Id, Contact]:
        geometry = self._context.router.geometry
        return self._unretired([geometry.me, *geometry.contacts()])

    async def _count_hosts(self) -> dict[Id, Contact]:
        """All the live hosts of a small network, by one lookup for all groups."""

        async def count() -> list[Contact]:
            hosts = await self._context.router.holders(self._context.me.id, _CENSUS_SIZE)
            self._census = trio.current_time(), hosts
            return hosts

        counted_at, hosts = self._census
        if trio.current_time() > counted_at + _CENSUS_LIFETIME:
            hosts = await self._census_flight.join(None, count)
        return self._unretired(hosts)

    def _unretired(self, hosts: Iterable[Contact]) -> dict[Id, Contact]:
        return {host.id: host for host in hosts if host.id not in self.retired}

    async def _by_uptime(self, hosts: list[Contact]) -> list[Contact]:
        """Those that answer, in their order but for the newcomers, which go last."""
        uptimes: dict[Id, float] = {}

        async def ask(host: Contact) -> None:
            with contextlib.suppress(Error), trio.move_on_after(_CALL_TIMEOUT):
                uptimes[host.id] = await self._context.router.call(host, protocol.UPTIME, None)

        await for_each(hosts, ask)
        # Hosts that started together differ by little, and must not all lose to the first.
        oldest = min(max(uptimes.values(), default=0), _LONG_UPTIME)
        answering = (host for host in hosts if host.id in uptimes)
        return sorted(answering, key=lambda host: uptimes[host.id] + REPLACE_AFTER < oldest / 2)
