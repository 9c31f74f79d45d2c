import asyncio
from concurrent.futures import ThreadPoolExecutor

import ringway.asyncio
import ringway.sync

from .conftest import on_asyncio


def test_threads_of_two_scripts_count_under_a_lock(peer, ticket, name):
    def count(memory):
        for _ in range(10):
            with memory.acquire("n"):
                memory.write("n", memory.read("n", 0) + 1)

    with (
        ringway.sync.open_peer(ticket) as other,
        peer.memory(name, model="entry") as first,
        other.memory(name, model="entry") as second,
        ThreadPoolExecutor(4) as threads,
    ):
        list(threads.map(count, [first, second] * 2))
        assert first.wait_for("n", lambda n: n >= 40) == 40
        assert (second.name, second.model, second.keys()) == (name, "entry", ["n"])


@on_asyncio
async def test_a_task_that_is_cancelled_frees_its_lock(peer, name):
    async def hold(memory):
        async with memory.acquire("lock"):
            await memory.write("x", [1])
            await asyncio.Event().wait()

    async with (
        ringway.asyncio.open_peer(peer.invite(["group:>"])) as other,
        peer.memory(name) as first,
        other.memory(name) as second,
    ):
        holder = asyncio.create_task(hold(first))
        assert await second.wait_for("x") == [1]
        holder.cancel()
        async with second.acquire("lock"):
            await second.delete("x")
        assert await second.read("x", "gone") == "gone"
