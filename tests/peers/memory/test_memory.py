import contextlib
import functools
from datetime import UTC, datetime
from random import Random

import pytest
import trio

from ringway import BadInput, Denied, Excluded, TooLarge
from ringway.memory import MODELS
from ringway.testing import Litmus
from ringway_overlay.tasks import for_each, open_background
from tests.peers.pubsub.scenarios import on_swarm
from tests.seeds import shifted

every_model = pytest.mark.parametrize("model", MODELS)


@contextlib.asynccontextmanager
async def shared(peers, model):
    async with contextlib.AsyncExitStack() as stack:
        yield [await stack.enter_async_context(peer.memory("m", model=model)) for peer in peers]


@every_model
@on_swarm(3)
async def test_a_model_shows_no_outcome_that_it_forbids_and_a_weak_one_shows_some(swarm, model):
    random, shown = Random(shifted(1)), set()
    async with shared([*swarm.peers, await swarm.client()], model) as memories:

        async def run(test):
            if await test.run(random.sample(memories, 4), random, pause=0.2) == test.anomaly:
                shown.add(test)

        for _ in range(4):
            await for_each([*Litmus] * 10, run)
    assert all(model in test.allowed_by for test in shown)
    assert bool(shown) == (model != "sequential")


@pytest.mark.parametrize(("model", "question"), [("causal", 1), ("pram", None)])
@on_swarm(3)
async def test_only_under_pram_does_an_answer_overtake_its_question(swarm, model, question):
    peers = [await swarm.client() for _ in range(3)]
    async with shared(peers, model) as (asker, answerer, reader), open_background() as nursery:

        async def heal():
            await trio.sleep(0.5)
            swarm.heal()

        await trio.sleep(1)
        swarm.block(peers[:1], peers[2:])
        nursery.start_soon(heal)
        await asker.write("question", 1)
        await answerer.write("answer", await answerer.wait_for("question") + 1)
        assert await reader.wait_for("answer") == 2
        assert await reader.read("question") == question


@every_model
@on_swarm(3)
async def test_a_counter_under_a_lock_loses_no_step_and_reaches_a_newcomer(swarm, model):
    async def count(memory):
        for _ in range(3):
            async with memory.acquire("lock"):
                await memory.write("n", await memory.read("n", 0) + 1)

    async with shared(swarm.peers, model) as memories:
        await for_each(memories * 2, count)
        async with shared([await swarm.client()], model) as (late,), late.acquire("lock"):
            assert await late.read("n") == 18
    async with shared(swarm.peers[:1], "pram") as (fresh,):
        assert await fresh.keys() == []


@pytest.mark.parametrize(("model", "passed"), [("release", ["in", "out"]), ("entry", ["in"])])
@on_swarm(3)
async def test_writes_wait_for_a_release_or_for_their_writer_to_leave(swarm, model, passed):
    async with shared(swarm.peers[:1], model) as (reader,):
        async with shared(swarm.peers[1:2], model) as (writer,):
            await writer.write("out", 1)
            async with writer.acquire("lock"):
                await writer.write("in", 2)
                await trio.sleep(2)
                assert (await writer.keys(), await reader.keys()) == (["in", "out"], [])
            async with reader.acquire("lock"):
                assert await reader.keys() == passed
            await writer.delete("in")
        await trio.sleep(1)
        assert await reader.keys() == ["out"]


@every_model
@on_swarm(3)
async def test_a_holder_that_is_cut_off_loses_its_lock_and_is_told(swarm, model):
    first, second = await swarm.client(), await swarm.client()
    holder = first.memory("m", model=model)  # the oldest member, which orders the claims
    async with holder, shared([second], model) as (other,):

        async def write_apart():
            async with holder.acquire("lock"):
                swarm.partition([first])
                async with other.acquire("lock"):
                    await other.write("x", "kept")
                await holder.write("x", "lost")

        with pytest.raises(Excluded):
            await write_apart()
        swarm.heal()
        await holder.__aexit__(None, None, None)
        await holder.__aenter__()
        async with holder.acquire("lock"):
            assert await holder.read("x") == "kept"


@pytest.mark.parametrize("model", ["causal", "pram"])
@on_swarm(3)
async def test_a_member_that_is_cut_off_cannot_grant_itself_a_lock(swarm, model):
    first, second = await swarm.client(), await swarm.client()
    async with shared([first, second], model) as (oldest, other):
        swarm.partition([first])
        async with other.acquire("lock"):
            with pytest.raises(Excluded):
                await oldest.acquire("lock").__aenter__()


@on_swarm(3)
async def test_leaving_tells_a_member_that_was_put_out_with_a_write_unsent(swarm):
    client = await swarm.client()

    async def write_apart():
        async with client.memory("m", model="causal") as memory:
            swarm.partition([client])
            await memory.write("x", "lost")
            await trio.sleep(20)

    async with shared(swarm.peers[:1], "causal"):
        with pytest.raises(Excluded):
            await write_apart()


@on_swarm(3)
async def test_a_write_goes_with_its_keys_lock_though_another_task_holds_another(swarm):
    async with shared(swarm.peers[:2], "entry") as (writer, reader), open_background() as nursery:

        async def hold(task_status):
            async with writer.acquire("other"):
                task_status.started()
                await trio.sleep_forever()

        await nursery.start(hold)
        await writer.write("x", 1)
        async with writer.acquire("x"):
            pass
        async with reader.acquire("x"):
            assert await reader.read("x") == 1


@on_swarm(3)
async def test_a_key_may_be_of_a_subclass_of_str(swarm):
    class Name(str):  # as NumPy's are
        __slots__ = ()

    async with shared(swarm.peers[:1], "release") as (memory,):
        async with memory.acquire(Name("lock")):
            await memory.write(Name("x"), 1)
        assert (await memory.read("x"), await memory.read(Name("x"))) == (1, 1)


@on_swarm(3)
async def test_a_claim_that_is_cancelled_at_any_moment_leaves_the_lock_free(swarm):
    async with shared(swarm.peers[:2], "release") as (first, second):
        for hundredths in range(0, 60, 4):
            with trio.move_on_after(hundredths / 100):
                async with second.acquire("lock"):
                    await trio.sleep(0.1)
            with trio.fail_after(2):
                async with first.acquire("lock"):
                    pass


@on_swarm(3)
async def test_a_holder_that_restarts_at_once_does_not_keep_its_lock(swarm):
    client = await swarm.client()

    async def hold(peer):
        async with peer.memory("m") as memory, memory.acquire("lock"):
            await memory.write("x", 1)
            await trio.sleep_forever()

    async with shared(swarm.peers[:1], "sequential") as (other,), open_background() as nursery:
        nursery.start_soon(swarm.run, client, hold)
        await other.wait_for("x")
        async with shared([await swarm.restart(client)], "sequential") as (again,):
            with trio.fail_after(5):
                async with again.acquire("lock"):
                    assert await again.read("x") == 1


@on_swarm(3)
async def test_values_are_copies_of_any_type_that_a_message_carries(swarm):
    value = {"at": datetime(2027, 1, 2, tzinfo=UTC), "cells": [1, None, b"\0"]}
    async with shared(swarm.peers[:2], "sequential") as (writer, reader):
        await writer.write("é", value)
        await writer.write("none", None)
        (await reader.wait_for("é"))["cells"].clear()
        assert await reader.wait_for("none", lambda found: found is None) is None
        assert (await reader.read("é"), await reader.read("none", 5)) == (value, None)


@pytest.mark.parametrize("model", ["causal", "release"])
@on_swarm(3, latency=0.001)
async def test_what_is_refused_disturbs_no_member(swarm, model):
    first, second, _ = swarm.peers
    async with shared([first], model) as (memory,):
        with pytest.raises(BadInput, match=f"'{model}'"):
            await second.memory("m", model="pram").__aenter__()
        with pytest.raises(Denied):
            await (await swarm.client(first.invite(["group:n"]))).memory("m").__aenter__()
        for key in ("", 7, "k" * 2000):
            with pytest.raises((BadInput, TooLarge), match="key"):
                await memory.write(key, 1)
        with pytest.raises(TooLarge, match="the value"):
            await memory.write("k", bytes(600_000))
        fill = functools.partial(memory.write, value=bytes(500_000))
        await for_each("abcdefghijklmnop", fill)
        with pytest.raises(TooLarge, match="use a bucket"):
            await fill("q")
        await fill("a")
        await memory.delete("b")
        await fill("q")
        async with second.group("m") as group:
            assert len(group.view.members) == 1
    with pytest.raises(BadInput, match="only inside"):
        await memory.read("a")
    with pytest.raises(BadInput, match="a model is one of"):
        first.memory("m", model="strict")
