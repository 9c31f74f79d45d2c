"""Where and when the nemesis strikes the store: at a shard's holders, as a write to it begins.

Some faults first provoke a view change with another fault, and strike at one of its steps.
"""

from collections.abc import Sequence

import trio

from ringway import Peer
from ringway_tools.lab.nemesis.run import NemesisTest
from ringway_tools.lab.store.monitor import ViewMoment
from ringway_tools.lab.store.replicas import holders_of, shard_for
from ringway_tools.lab.store.users import Users

_PROVOCATIONS = ("crash", "join", "leave", "retire", "wipe")
_PROVOCATION_CHANCE = 0.5
_WIPE_ONLY_COPY_CHANCE = 2 / 3
_AWAIT_WRITE_TIMEOUT = 5.0  # an aimed fault waits so long for a write to begin
_CALLS_PER_VISIT = 5


class ShardTargets:
    def __init__(self, test: NemesisTest, users: Users, kinds: Sequence[str]) -> None:
        """Only faults of these kinds are used to provoke a view change."""
        self._test, self._random, self._users = test, test.random, users
        self._provocations = [kind for kind in _PROVOCATIONS if kind in kinds]

    async def aim(self) -> list[Peer]:
        """A shard's holders, of which the first is to be struck.

        The first and the last get a visitor each, since a fault is likeliest to part those two.
        """
        test, random, write, first = self._test, self._random, None, None
        with trio.move_on_after(_AWAIT_WRITE_TIMEOUT):
            _, write = await self._users.next_write(lambda _, write: not write.everywhere)
        if not write:
            return []
        shard = shard_for(write)

        def holders() -> list[Peer]:
            found = holders_of(test.swarm, shard)
            return random.sample(found, len(found))

        if self._provocations and random.random() < _PROVOCATION_CHANCE:
            test.background.start_soon(self._provoke, holders())
            moment, is_heard = random.choice(list(ViewMoment)), random.choice([False, True])
            first = await test.moments.wait_for(moment, shard, is_heard=is_heard)
        aimed = [*dict.fromkeys([first, *holders()])] if first else holders()
        for host in aimed[:1] + aimed[1:][-1:]:
            test.background.start_soon(self._users.visit, host, write.key, _CALLS_PER_VISIT)
        return aimed

    async def aim_by_kind(self, kind: str) -> list[Peer]:
        is_at_only_copy = kind == "wipe" and self._random.random() < _WIPE_ONLY_COPY_CHANCE
        return await (self._aim_at_only_copy() if is_at_only_copy else self.aim())

    async def _aim_at_only_copy(self) -> list[Peer]:
        """A host, as it begins a write that it will acknowledge from its own disk alone."""
        with trio.move_on_after(_AWAIT_WRITE_TIMEOUT):
            hosts = self._test.nodes.hosts
            host, _ = await self._users.next_write(lambda by, w: w.everywhere and by in hosts)
            return [host]
        return []

    async def _provoke(self, holders: list[Peer]) -> None:
        if len(self._test.nodes.hosts) > self._test.nemesis.spared:
            await self._test.nemesis.strike(self._random.choice(self._provocations), holders)
