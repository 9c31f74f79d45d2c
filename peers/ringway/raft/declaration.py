"""Raft as a service: clients on every peer, and on a host the replicas of every other service."""

import contextlib
from collections.abc import AsyncIterator
from dataclasses import dataclass

from ringway.raft import protocol
from ringway.raft.client import GroupClients
from ringway.raft.driver.host import RaftDriver
from ringway.raft.membership.admin import ReplicaAdmin
from ringway.raft.membership.discovery import Discovery
from ringway.raft.membership.rebalancer import Rebalancer
from ringway.raft.membership.recovery import AutomaticRecovery
from ringway.raft.protocol import GroupSearch
from ringway.raft.server import GroupServer
from ringway.raft.storage import records
from ringway.raft.storage.records import StoredGroups
from ringway.service import Declaration, HostContext, PeerContext, methods_in
from ringway_overlay.access import Trust
from ringway_overlay.counters import gauge
from ringway_overlay.world import World


class RaftHost:
    """A host's part in Raft, wired together."""

    def __init__(self, context: HostContext, stored: StoredGroups) -> None:
        machines = (machine for each in context.declarations for machine in each.machines)
        self.driver = driver = RaftDriver(context, stored, machines)
        self.rebalancer = Rebalancer(context, driver)
        self.admin = ReplicaAdmin(context, driver, self.rebalancer)
        discovery = Discovery(context, driver, self.admin)
        self.admissions = GroupServer(context, driver, discovery).admissions
        AutomaticRecovery(context, driver, discovery)

    @property
    def is_a_member(self) -> bool:
        """Whether any group may still count on this host: its removal may yet be overruled."""
        cores = (replica.core for replica in self.driver.running.values())
        return any(core.lists(core.me) for core in cores)


@dataclass(frozen=True)
class RaftService:
    clients: GroupClients
    host: RaftHost | None  # none on a client, or in a live-only network


@dataclass
class RaftStatistics:
    raft_groups: int = gauge("Raft groups of which this host is a running member.")
    raft_groups_led: int = gauge("Raft groups that this host leads.")
    raft_groups_leaderless: int = gauge("Raft groups in which this host knows of no leader.")
    raft_replicas_stopped: int = gauge("Replicas here that are damaged, restored or replaced.")
    raft_bytes: int = gauge("Bytes of data in this host's running replicas.")


def _statistics(service: RaftService) -> RaftStatistics:
    if not service.host:
        return RaftStatistics()
    driver = service.host.driver
    members = [each for each in driver.running.values() if each.core.log.last_index]
    return RaftStatistics(
        raft_groups=len(members),
        raft_groups_led=sum(bool(each.leadership) for each in members),
        raft_groups_leaderless=sum(not each.core.trusts_leader for each in members),
        raft_replicas_stopped=len(driver.stopped),
        raft_bytes=sum(each.data.size for each in members),
    )


async def _restore(world: World, trust: Trust, is_host: bool) -> StoredGroups:
    database = world.database
    if not (is_host and database.exists):
        return StoredGroups()
    return await database.load(lambda db: records.load_all(db, database.identity()))


@contextlib.asynccontextmanager
async def open_raft(context: PeerContext) -> AsyncIterator[RaftService]:
    """A host that leaves in good order first sees to it that its groups can do without it."""
    host = None
    if isinstance(context, HostContext) and not context.trust.credentials.network.live_only:
        host = RaftHost(context, context.restored)
    yield RaftService(GroupClients(context), host)
    if host:
        await host.rebalancer.leave()
        await host.driver.save_caches()


RAFT_SERVICE = Declaration(
    open=open_raft,
    methods=methods_in(protocol),
    nested=[GroupSearch],
    statistics=_statistics,
    tables=records.SCHEMA,
    restore=_restore,
)
