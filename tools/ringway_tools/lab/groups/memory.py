"""Members of a shared memory that read, write and take locks, and are judged by its model.

A memory ends with its last member, and the next to enter finds it empty. So the first member names
the memory's life, and each life has a history of its own.
"""

import itertools
from collections import Counter, defaultdict
from collections.abc import Sequence

import trio

from ringway import Excluded, Memory, Peer, Unavailable
from ringway.memory import Model
from ringway.testing import MemoryHistory
from ringway.testing.memory import RecordedMemory
from ringway_tools.lab.checker import until
from ringway_tools.lab.nemesis.run import NemesisTest
from ringway_tools.rows import Row

_NAME = "grid"
_KEYS = ("x", "y")  # that are used with no lock
_LOCKS = {"left": ("a", "b"), "right": ("c",)}  # with the keys that each guards

_LOCK_CHANCE, _LEAVE_CHANCE = 0.35, 0.03  # of an operation
_LONGEST_BURST = 4
_REJOIN_DELAY = 0.5


class MemoryWorkload:
    """Each peer's program enters again whenever it is excluded, has left, or has crashed."""

    def __init__(
        self, test: NemesisTest, peers: Sequence[Peer], think_time: float, model: Model
    ) -> None:
        self._test, self._random = test, test.random
        self._peers, self._think_time, self._model = peers, think_time, model
        self._histories = defaultdict[int, MemoryHistory](MemoryHistory)  # by life
        self._numbers = itertools.count(1)
        self._counts = Counter[str]()
        self._inside: set[Peer] = set()
        self._finished: set[Peer] = set()
        self._has_begun, self._has_healed = trio.Event(), trio.Event()

    async def setup(self) -> None:
        for peer in self._peers:
            self._test.background.start_soon(self._test.nodes.keep_running, peer, self._stay)
        with self._test.checker.insist("entering the memory"):
            await until(lambda: len(self._inside) == len(self._peers))

    async def run(self) -> None:
        self._has_begun.set()
        await self._test.generator.reach(1)

    async def final(self) -> None:
        self._has_healed.set()
        with self._test.checker.insist("the last reads of the memory"):
            await until(lambda: len(self._finished) == len(self._peers))

    def check(self) -> tuple[int, Row]:
        for history in self._histories.values():
            self._test.checker.note_all(history.faults(self._model))
        accesses = sum(len(history.accesses) for history in self._histories.values())
        return self._counts["succeeded"], {"accesses": accesses}

    async def _stay(self, peer: Peer) -> None:
        try:
            async with peer.memory(_NAME, model=self._model) as memory:
                history = self._histories[await self._life_of(memory)]
                recorded = history.recording(memory, f"{peer.id.short}#{next(self._numbers)}")
                self._inside.add(peer)
                await self._work(peer, recorded)
        except (Excluded, Unavailable) as error:
            self._test.checker.errors[str(error)] += 1
        finally:
            self._inside.discard(peer)
        await trio.sleep(_REJOIN_DELAY)

    async def _life_of(self, memory: Memory) -> int:
        async with memory.acquire("life"):
            if not (life := await memory.read("life", 0)):
                await memory.write("life", life := next(self._numbers))
        return int(life)

    async def _work(self, peer: Peer, memory: RecordedMemory) -> None:
        """It returns only to leave the memory."""
        await self._has_begun.wait()
        while self._test.generator.take():
            if (chance := self._random.random()) < _LOCK_CHANCE:
                async with memory.acquire(lock := self._random.choice([*_LOCKS])):
                    await self._access(memory, _LOCKS[lock])
            else:
                await self._access(memory, _KEYS)
            self._counts["succeeded"] += 1
            if chance > 1 - _LEAVE_CHANCE:
                return
            await self._test.generator.think(self._think_time)
        await self._has_healed.wait()
        for lock, keys in _LOCKS.items():
            async with memory.acquire(lock):
                for key in (*keys, *_KEYS):
                    await memory.read(key)
        self._finished.add(peer)
        await trio.sleep_forever()

    async def _access(self, memory: RecordedMemory, keys: Sequence[str]) -> None:
        for _ in range(self._random.randint(1, _LONGEST_BURST)):
            await self._random.choice([memory.read, memory.write])(self._random.choice(keys))
