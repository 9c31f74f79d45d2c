"""Going on without a majority, in a new epoch.

All the replicas in reach are stopped. The one with the longest log then becomes the only voter of
the new epoch, and takes on other members as any leader does. Replicas of the old epoch that were
out of reach stop when they hear of the new one.

An operator's `recover` does that for any group, and accepts the loss. A group does it by itself
when the host of every voter answers, and each either has a copy, if a restored one, or is not
needed to show all that was committed.
"""

import contextlib
import functools
from collections.abc import Iterable, Mapping

import trio

from ringway.raft import protocol
from ringway.raft.driver.host import RaftDriver
from ringway.raft.membership.discovery import Discovery
from ringway.raft.protocol import (
    SERIAL_SIZE,
    Epoch,
    GroupSpec,
    HostReport,
    NewEpoch,
    ReplicaReport,
    Standing,
    contacts_in,
    host_of,
)
from ringway.service import HostContext
from ringway_overlay.errors import Error, Unavailable
from ringway_overlay.identity import Id
from ringway_overlay.link import Contact
from ringway_overlay.rpc import Method
from ringway_overlay.rpc.methods import Request
from ringway_overlay.tasks import for_each, retry

_REPORT_TIMEOUT = 3.0
_FREEZE_TIMEOUT = 60.0  # it checks every row
_FIRST_RETRY_DELAY, _LONGEST_RETRY_DELAY = 0.5, 60.0  # while some voter's host does not answer
_MERGE_CHECKS = (1.0, 10.0)  # seconds after a partition begins to end, and again


def longest(replicas: Iterable[ReplicaReport]) -> ReplicaReport | None:
    """The replica to go on from. A damaged one is taken only if its epoch has no other."""
    return max(
        (each for each in replicas if each.position[1]),
        key=lambda r: (r.epoch.number, r.standing is not Standing.DAMAGED, r.position, r.member),
        default=None,
    )


def may_restart(replicas: list[ReplicaReport], answered: set[Id]) -> bool:
    """Whether a group that has no majority can go on by itself, given every host that answered."""
    if not (best := longest(replicas)) or any(r.latest_epoch != best.epoch for r in replicas):
        return False
    standings = {each.member: each.standing for each in replicas}
    voters = [standings.get(each) for each in best.configuration.voters]
    sound, restored = voters.count(Standing.SOUND), voters.count(Standing.RESTORED)
    if 2 * sound > len(voters) or not answered >= {*map(host_of, best.configuration.voters)}:
        return False
    return sound + restored == len(voters) or 2 * sound == len(voters)


async def gather(
    context: HostContext,
    hosts: Iterable[Contact],
    method: Method[Request, HostReport],
    request: Request,
    timeout: float = _REPORT_TIMEOUT,
) -> dict[Id, HostReport]:
    """The reports of those hosts that answer."""
    reports = {}

    async def ask(host: Contact) -> None:
        with contextlib.suppress(Error), trio.move_on_after(timeout):
            reports[host.id] = await context.rpc.call(host, method, request)

    await for_each({host.id: host for host in hosts}.values(), ask)
    return dict(sorted(reports.items()))


async def begin_epoch(
    context: HostContext, group: GroupSpec, epoch: Epoch, holders: list[Contact]
) -> None:
    """With no holders, the group starts again empty, on this host."""
    request = NewEpoch(group, epoch)

    async def attempt() -> None:
        frozen = await gather(context, holders, protocol.FREEZE, request, _FREEZE_TIMEOUT)
        if silent := [host.id.short for host in holders if host.id not in frozen]:
            raise Unavailable(f"no answer from {', '.join(silent)}")
        best = longest(replicas_in(frozen))
        host = frozen[host_of(best.member)].host if best else context.me
        await context.rpc.call(host, protocol.RESTART, request)

    failure = f"the group {group.name} was not recovered"
    await retry(context.world.random, attempt, _FREEZE_TIMEOUT, failure)


def replicas_in(reports: Mapping[Id, HostReport]) -> list[ReplicaReport]:
    return [replica for report in reports.values() for replica in report.replicas]


class AutomaticRecovery:
    """Watches a host's replicas for groups that can restart, and for epochs that it has missed."""

    def __init__(self, context: HostContext, driver: RaftDriver, discovery: Discovery) -> None:
        self._context, self._driver, self._discovery = context, driver, discovery
        self._attempts: set[str] = set()
        driver.observers.append(self._consider)
        context.router.merge_notices.on_news.append(self._on_merge)
        for group in driver.stopped:
            self._consider(group)
        self._look_for_later_epochs()

    def _look_for_later_epochs(self) -> None:
        """A group may have been recovered while this host was down, or cut off."""
        if self._driver.running and not self._context.is_closed:
            self._discovery.search(None)

    def _on_merge(self) -> None:
        for delay in _MERGE_CHECKS if self._driver.running else ():
            due = trio.current_time() + delay
            self._context.world.timers.call_at(due, self._look_for_later_epochs)

    def _is_stuck(self, group: str) -> bool:
        if not (replica := self._driver.running.get(group)):
            stopped = self._driver.stopped.get(group)
            return bool(stopped and stopped.standing is Standing.RESTORED)
        voters = replica.core.log.configuration.voters
        return bool(replica.absent) and 2 * len(replica.absent & {*voters}) >= len(voters) > 0

    def _consider(self, group: str) -> None:
        if group not in self._attempts and self._is_stuck(group):
            self._attempts.add(group)
            self._context.start(functools.partial(self._keep_trying, group))

    async def _keep_trying(self, group: str) -> None:
        pause = _FIRST_RETRY_DELAY
        while self._is_stuck(group):
            with contextlib.suppress(Unavailable):
                await self._try(group)
            await self._context.router.neighbourhood.changed.wait_at_most(pause)
            await trio.sleep(_FIRST_RETRY_DELAY)
            pause = min(2 * pause, _LONGEST_RETRY_DELAY)
        self._attempts.remove(group)

    async def _try(self, group: str) -> None:
        """Only the host with the longest log acts, so that two do not."""
        context, hosts = self._context, await self._discovery.find_all(group)
        if not (stored := self._driver.stored(group)):
            return
        members = contacts_in(stored.log.configuration)
        nearby = await context.router.holders(context.me.id, 2 * len(members) + 1)
        moved = [host for host in nearby if any(host.id == each.id for each in members)]
        reports = await gather(context, [*members, *moved, *hosts], protocol.REPORT, group)
        replicas = replicas_in(reports)
        best = longest(replicas)
        if best and best.member == stored.record.member and may_restart(replicas, set(reports)):
            number = 1 + max(report.epoch for report in reports.values())
            epoch = Epoch(number, context.world.secret(SERIAL_SIZE), best.position)
            holders = [report.host for report in reports.values() if report.replicas]
            await begin_epoch(context, best.group, epoch, holders)
