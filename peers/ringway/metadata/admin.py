"""What an operator asks of a host about Raft groups: how they stand, and to recover them."""

import contextlib
from collections import defaultdict
from collections.abc import Collection, Mapping

import trio

from ringway.metadata.protocol import (
    ROOT,
    GroupRecord,
    GroupStatus,
    MemberRole,
    MemberState,
    MemberStatus,
)
from ringway.metadata.root import GroupRegistry
from ringway.raft import (
    SERIAL_SIZE,
    Epoch,
    GroupSpec,
    RaftHost,
    contacts_in,
    host_of,
    voters_among,
)
from ringway.raft.membership.recovery import begin_epoch, gather, longest, replicas_in
from ringway.raft.protocol import NOTE_EPOCH, REPORT, HostReport, ReplicaReport
from ringway.service import HostContext
from ringway_overlay.access import HOST
from ringway_overlay.errors import Denied, Unavailable
from ringway_overlay.identity import Id
from ringway_overlay.link import Contact, Remote
from ringway_overlay.routing import survey
from ringway_overlay.tasks import for_each

_REGISTRY_TIMEOUT = 3.0  # for the root group to list the groups, in a status


class GroupAdmin:
    def __init__(self, context: HostContext, raft: RaftHost, registry: GroupRegistry) -> None:
        self._context, self._raft, self._registry = context, raft, registry
        self._recovering = trio.Lock()

    async def status(self) -> list[GroupStatus]:
        """The root group comes first. Without it, a group with no copy in reach is not listed."""
        reports = await self._reports()
        groups, replicas = _groups_in(reports)
        if self._status_of(ROOT, replicas[ROOT.name], reports).has_majority:
            with contextlib.suppress(Unavailable), trio.move_on_after(_REGISTRY_TIMEOUT):
                records = await self._registry.records()
                if any(each.group.name not in groups for each in records):  # perhaps just created
                    groups, replicas = _groups_in(reports := await self._reports())
                groups |= {each.group.name: each.group for each in records}
        order = sorted(groups, key=lambda name: (name != ROOT.name, name))
        return [self._status_of(groups[name], replicas[name], reports) for name in order]

    async def recover(self, caller: Remote, names: list[str] | None) -> list[str]:
        """Recover those of the named groups, or of all, that have no majority, and name them."""
        if not caller.chain.allows(HOST):
            raise Denied(f"the right {HOST!r} is missing")
        async with self._recovering:
            reports = await self._reports(thorough=True)
            groups, replicas = _groups_in(reports)
            number = 1 + max(report.epoch for report in reports.values())
            epoch = Epoch(number, self._context.world.secret(SERIAL_SIZE), None)
            recovered: list[str] = []

            async def recover(group: GroupSpec) -> None:
                copies = replicas[group.name]
                is_named = names is None or group.name in names
                if is_named and not self._status_of(group, copies, reports).has_majority:
                    if not recovered:
                        await for_each((r.host for r in reports.values()), note_epoch)
                    holders = [reports[host_of(each.member)].host for each in copies]
                    await begin_epoch(self._context, group, epoch, holders)
                    recovered.append(group.name)

            async def note_epoch(host: Contact) -> None:
                with contextlib.suppress(Unavailable):  # if it has a replica, that will fail too
                    await self._context.rpc.call(host, NOTE_EPOCH, number)

            await recover(ROOT)
            if recovered or self._status_of(ROOT, replicas[ROOT.name], reports).has_majority:
                groups |= await self._reconcile_registry(groups, epoch)
            for name in sorted(groups.keys() - {ROOT.name}):
                await recover(groups[name])
        return recovered

    async def _reconcile_registry(
        self, found: Mapping[str, GroupSpec], epoch: Epoch
    ) -> dict[str, GroupSpec]:
        """Record again any group whose record the root group has lost. Return all that it has."""
        recorded = {each.group.name: each.group for each in await self._registry.records()}
        for name in sorted(found.keys() - recorded.keys() - {ROOT.name}):
            await self._registry.record(GroupRecord(found[name], epoch, None))
        return recorded

    async def _reports(self, *, thorough: bool = False) -> dict[Id, HostReport]:
        """Before a member is given up, it is tried at its own addresses too."""
        context = self._context
        hosts = [each.host for each in await survey(context.rpc, [context.me])]
        reports = await gather(context, [context.me, *hosts], REPORT, None)
        if thorough:
            members = (h for r in replicas_in(reports) for h in contacts_in(r.configuration))
            reports |= await gather(
                context, (h for h in members if h.id not in reports), REPORT, None
            )
        return reports

    def _status_of(
        self, group: GroupSpec, replicas: list[ReplicaReport], reports: Mapping[Id, HostReport]
    ) -> GroupStatus:
        hosts = len(reports.keys() - {*self._raft.rebalancer.retired})
        wanted = min(hosts, voters_among(hosts, group.voters))
        return _status_of(group.name, replicas, reports.keys(), wanted)


def _groups_in(
    reports: Mapping[Id, HostReport],
) -> tuple[dict[str, GroupSpec], dict[str, list[ReplicaReport]]]:
    """An empty replica alone does not show that its group exists."""
    groups, replicas = {ROOT.name: ROOT}, defaultdict[str, list[ReplicaReport]](list)
    for replica in replicas_in(reports):
        replicas[replica.group.name].append(replica)
        if replica.position[1]:
            groups[replica.group.name] = replica.group
    return groups, replicas


def _status_of(
    name: str, replicas: list[ReplicaReport], answered: Collection[Id], wanted: int
) -> GroupStatus:
    if not (best := longest(replicas)):
        return GroupStatus(name, 0, [], wanted, 0, None)
    by_member = {each.member: each for each in replicas}
    leaders = [each for each in replicas if each.is_leader and each.epoch == best.epoch]
    leader = max(leaders, key=lambda each: each.position, default=None)
    configuration = (
        leader if leader and leader.position[0] >= best.position[0] else best
    ).configuration
    has_rival = any(r.epoch != best.epoch and r.epoch.number == best.epoch.number for r in replicas)

    def status_of(member: bytes) -> MemberStatus:
        host, replica = host_of(member), by_member.get(member)
        role: MemberRole = "voter" if member in configuration.voters else "learner"
        if not replica:
            return MemberStatus(host, role, "wiped" if host in answered else "unreachable", None)
        state: MemberState = "stopped" if has_rival else replica.standing.value
        lag = max(best.position[1] - replica.position[1], 0)
        return MemberStatus(host, "leader" if replica is leader else role, state, lag)

    members = [status_of(each) for each in configuration.members]
    return GroupStatus(name, best.epoch.number, members, wanted, best.size, status_of(best.member))
