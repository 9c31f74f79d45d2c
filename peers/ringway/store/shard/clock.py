"""The time by which one peer's values expire.

While the peer runs, it follows the monotonic clock, so a step of the wall clock expires nothing.
Only the wall clock can tell how long the peer was down, but it never turns this one back.
"""

import contextlib
import math
from collections.abc import Mapping
from sqlite3 import Connection
from typing import NoReturn

import trio

from ringway.store.shard import schema
from ringway_overlay.world import DiskFailure, World

CLOCK_TOLERANCE = 2.0  # seconds of difference between two clocks that are not worth correcting

_SAVE_INTERVAL = 10.0  # between checks of whether the time must be saved


class ExpiryClock:
    def __init__(self, world: World) -> None:
        self._world = world
        self._elapsed = trio.lowlevel.current_clock().current_time  # which a thread may call
        self._epoch = world.wall_time() - self._elapsed()
        self._saved_time, self._saved_lead = -math.inf, 0.0  # the lead is over the wall clock

    def now(self) -> float:
        return self._epoch + self._elapsed()

    def resume(self, notes: Mapping[str, float]) -> None:
        self._saved_time, self._saved_lead = notes.get("time", -math.inf), notes.get("lead", 0.0)
        self.set(self._world.wall_time() + self._saved_lead)

    def set(self, time: float) -> None:
        """Set the time, though never before the saved one. Only before the peer serves."""
        self._epoch = max(time, self._saved_time) - self._elapsed()

    async def keep_saved(self) -> NoReturn:
        """Save the time whenever a value has expired, or the wall clock has been set."""

        def save(db: Connection) -> bool:
            query = "SELECT 1 FROM versions WHERE dies > ? AND dies <= ? AND value NOT NULL"
            moved = abs(lead - self._saved_lead) > CLOCK_TOLERANCE
            if due := moved or bool(db.execute(query, [self._saved_time, now]).fetchone()):
                schema.note(db, time=now, lead=lead)
            return due

        while True:
            now = self.now()
            lead = now - self._world.wall_time()
            with contextlib.suppress(DiskFailure):
                if await self._world.database.run(save):
                    self._saved_time, self._saved_lead = now, lead
            await trio.sleep(_SAVE_INTERVAL)
