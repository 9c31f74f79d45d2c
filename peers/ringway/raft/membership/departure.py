"""A host's orderly departure from its groups.

It hands over the groups that it leads, and asks the leader of each other group whether it may
leave. A leader agrees at once if its majority does not hang on the host, and else once it has done
what it can about that. The word of an earlier leader does not count, since the next knows nothing
of the departure and might give the host a vote again.
"""

import functools
from collections.abc import Callable

import trio

from ringway.raft.driver.host import RaftDriver
from ringway.raft.driver.replica import RunningReplica
from ringway.raft.protocol import Leaving
from ringway_overlay.tasks import for_each

_HANDOVER_TIMEOUT = 60.0  # for all the groups, not counting the time in which one is being copied
_LEADERLESS_TIMEOUT = 1.5  # for a group's election
_NOTICE_INTERVAL = 0.2  # between two requests to leave one group


class Departure:
    def __init__(self, driver: RaftDriver, review: Callable[[str], None]) -> None:
        """`review` has this host look at a group that it leads."""
        self._driver, self._review = driver, review
        self._released_in: dict[RunningReplica, int] = {}  # the term whose leader agreed
        self._leaderless: set[RunningReplica] = set()  # whose elections took too long

    async def run(self) -> None:
        with trio.move_on_after(_HANDOVER_TIMEOUT) as timeout:
            while needed := [*filter(self._is_needed, self._driver.running.values())]:
                await for_each(needed, functools.partial(self._wait_until_released, timeout))
        self._driver.transport.suspend()

    def _is_needed(self, replica: RunningReplica) -> bool:
        core = replica.core
        if replica.may_leave:
            replica.may_leave, self._released_in[replica] = False, core.term
        is_member = replica.leadership or core.me in core.log.configuration.members
        if replica.is_stopped or self._driver.disk_trouble or not is_member:
            return False
        if core.trusts_leader:
            return self._released_in.get(replica) != core.term
        return not (core.is_idle or replica in self._leaderless)

    async def _wait_until_released(
        self, timeout: trio.CancelScope, replica: RunningReplica
    ) -> None:
        core, had_leader_at = replica.core, trio.current_time()
        while self._is_needed(replica):
            now = trio.current_time()
            if core.trusts_leader:
                had_leader_at = now
                self._ask_to_leave(replica)
            elif now > had_leader_at + _LEADERLESS_TIMEOUT:
                self._leaderless.add(replica)
            if any(each != core.me for each in core.log.configuration.learners):
                timeout.deadline = now + _HANDOVER_TIMEOUT
            await replica.changed.wait_at_most(_NOTICE_INTERVAL)

    def _ask_to_leave(self, replica: RunningReplica) -> None:
        if (leader := replica.core.leader) and leader != replica.core.me:
            replica.send(leader, Leaving())
            self._driver.transport.flush()
        else:
            self._review(replica.name)
