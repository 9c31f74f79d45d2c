"""What the scenarios of locks share."""

import contextlib

import pytest
import trio

from ringway import LockLost
from ringway_overlay.tasks import open_background
from tests.peers.consistent.scenarios import rows_of

LOCKS = "locks"


class Holder:
    """A task in a peer's process, which takes a lock and keeps it until it is told, or loses it."""

    def __init__(self, lock):
        self.lock = lock
        self.granted_at = self.lost_at = self.error = None
        self.granted, self.ended, self._done = trio.Event(), trio.Event(), trio.Event()

    async def release(self):
        self._done.set()
        await self.ended.wait()

    async def run(self, _peer):
        try:
            async with self.lock:
                self.granted_at = trio.current_time()
                self.granted.set()
                await self._done.wait()
        except LockLost as error:
            self.lost_at, self.error = trio.current_time(), error
        finally:
            self.ended.set()


@contextlib.asynccontextmanager
async def open_holders(swarm):
    """Gives a function that starts a `Holder`, and returns once it holds or is in the queue."""

    async def start(peer, lock):
        before = len(await swarm.peers[0].locks())
        nursery.start_soon(swarm.run, peer, (holder := Holder(lock)).run)
        while len(await swarm.peers[0].locks()) == before:  # noqa: ASYNC110
            await trio.sleep(0.1)
        await trio.sleep(0.5)
        return holder

    async with open_background() as nursery:
        yield start


def holding(*holders):
    return [each.lock.held for each in holders]


async def found_group(swarm, *clients):
    """Create the locks' group with all its voters, and have the clients know its leader."""
    for peer in *swarm.peers[:1], *clients:
        await peer.barrier("warm", 1).wait()
    await swarm.settle_groups()


async def is_empty(swarm):
    """Whether the state machine has nothing but its counter, and no alarm."""
    rows = await rows_of(swarm.leader(LOCKS), LOCKS)
    return [key for key in rows if not key.startswith((b"\0h", b"\0c", b"\0e"))] == [b"#"]


async def enter(lock):
    async with lock:
        return lock.fence


async def refusal(kind, match, awaitable):
    with pytest.raises(kind, match=match):
        await awaitable
