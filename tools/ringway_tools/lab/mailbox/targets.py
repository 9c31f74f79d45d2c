"""Which hosts have the mailboxes, so that faults strike where they matter."""

from collections.abc import Iterable
from random import Random

import trio

from ringway import Peer
from ringway.mailbox.definition import shard_for
from ringway.testing import Swarm
from ringway_tools.lab.store.tables import copy_on, holders_of, rank_of

_AT_THE_STEWARD = 0.6  # the share of faults that strike it first
_GLANCES = 60
_GLANCE = 0.05


class Targets:
    def __init__(self, swarm: Swarm, names: Iterable[str], random: Random) -> None:
        self.stewards_crashed = self.holders_crashed = 0
        self._swarm = swarm
        self._shards = [*map(shard_for, names)]
        self._random = random

    async def aim(self) -> list[Peer]:
        """Some of one mailbox's holders, in the middle of a write."""
        await self._await_write()
        random, shard = self._random, self._random.choice(self._shards)
        holders = holders_of(self._swarm, shard)
        random.shuffle(holders)
        if random.random() < _AT_THE_STEWARD:
            holders.sort(key=lambda host: rank_of(host, shard) != 0)
        return holders[: random.randint(1, len(holders) or 1)]

    async def _await_write(self) -> None:
        """Until some host has stored events, and their publisher may not have heard of it yet."""
        before = self._parcels()
        for _ in range(_GLANCES):
            await trio.sleep(_GLANCE)
            if self._parcels() - before:
                return

    def _parcels(self) -> set[str]:
        machines = map(self._swarm.site, self._swarm.peers)
        copies = (copy_on(machine, shard) for machine in machines for shard in self._shards)
        return {row.key for copy in copies for row in copy.rows.values() if row.key[-1] != "+"}

    def note_crash(self, host: Peer) -> None:
        ranks = {rank_of(host, shard) for shard in self._shards} - {None}
        self.stewards_crashed += 0 in ranks
        self.holders_crashed += bool(ranks)
