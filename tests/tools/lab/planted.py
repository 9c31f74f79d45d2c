"""Bugs for the lab to find. Each takes pytest's `monkeypatch`."""

import hashlib
import math

import trio

from ringway.store.hosting import coordinator
from ringway.store.shard import ReplicaSet
from ringway.store.shard.transfer import Copier
from ringway.store.shard.vectors import WRITER_SIZE
from ringway_overlay.access import Trust
from ringway_overlay.world.database import MemoryDatabase

_WRITE_BACK = 30  # seconds for which Linux leaves written pages in memory


def skipped_sync(monkeypatch):
    """A crash takes what the system had not yet written out by itself."""
    run, close = MemoryDatabase.run, MemoryDatabase.close

    async def run_without_sync(self, work, sync=True):
        def after_write_back(connection):
            due = getattr(self, "written_at", -math.inf) + _WRITE_BACK
            if trio.current_time() > due and connection.execute("PRAGMA page_count").fetchone()[0]:
                self.written_at, self.written = trio.current_time(), connection.serialize()
            return work(connection)

        return await run(self, after_write_back)

    def lose_power(self):
        close(self)
        if written := vars(self).pop("written", None):
            self._memory.connection.deserialize(written)

    monkeypatch.setattr(MemoryDatabase, "run", run_without_sync)
    monkeypatch.setattr(MemoryDatabase, "close", lose_power)


def reused_writer_id(monkeypatch):
    """A machine writes under the same id in all of its lives."""
    init = ReplicaSet.__init__

    def init_with_lasting_id(self, world):
        init(self, world)
        assert self._writer
        self._writer = hashlib.sha256(world.machine.ip.encode()).digest()[:WRITER_SIZE]

    monkeypatch.setattr(ReplicaSet, "__init__", init_with_lasting_id)


def dropped_catch_up(monkeypatch):
    """A replica that is behind another takes itself for up to date, and pulls nothing."""

    async def pretend(*_):
        return True

    monkeypatch.setattr(Copier, "catch_up", pretend)


def short_quorum(monkeypatch):
    """One holder counts as a majority of three."""
    monkeypatch.setattr(coordinator, "majority", lambda holders: holders // 2)


def ignored_revocation(monkeypatch):
    """Revocations are stored and spread, but no chain is checked against them."""
    monkeypatch.setattr(Trust, "check", lambda self, chain: chain.check_current(self.wall_time()))
