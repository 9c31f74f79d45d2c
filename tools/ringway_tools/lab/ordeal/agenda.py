"""The operations of a run, of which every user takes the next until none is left."""

from random import Random

import trio

from ringway_overlay.world import Signal


class Agenda:
    def __init__(self, operations: int, leisure: float, random: Random) -> None:
        """With more `leisure`, users rest so many times longer."""
        self.operations = operations
        self.begun = 0
        self._leisure = leisure
        self._random = random
        self._progress = Signal()

    def take(self) -> bool:
        """Return whether one was left."""
        if self.is_over:
            return False
        self.begun += 1
        self._progress.notify()
        return True

    @property
    def is_over(self) -> bool:
        return self.begun == self.operations

    async def reach(self, share: float) -> None:
        """Wait until so much of the work has begun."""
        while self.begun < share * self.operations:
            await self._progress.wait()

    async def rest(self, mean: float) -> None:
        with trio.move_on_after(self._leisure * self._random.expovariate(1 / mean)):
            await self.reach(1)
