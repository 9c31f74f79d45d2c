"""Consistent buckets: the program's own functions, and watches."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from ringway import BadInput, Changed, Unavailable
from tests.peers.bridge.conftest import (
    TIMEOUT,
    cancel,
    cancel_as_it_arrives,
    on_asyncio,
    started,
    wait_until,
)


def test_an_update_runs_on_its_callers_thread_and_again_after_a_race(peer, name):
    def double(old):
        calls.append((old, threading.current_thread()))
        if old == 1:
            bucket.put("n", 5)
        return 2 * old

    bucket, calls = peer.bucket(name, consistent=True, type=int), []
    revision = bucket.commit({"n": 1}, if_revisions={"n": 0})
    assert bucket.update("n", double).value == 10
    assert calls == [(old, threading.current_thread()) for old in (1, 5)]
    with pytest.raises(Changed):
        bucket.delete("n", if_revision=revision)
    assert bucket.update("n", lambda _: None) is bucket.get("n") is None


@pytest.mark.parametrize("kind", [KeyError, StopIteration, KeyboardInterrupt])
def test_an_exception_of_a_function_reaches_its_caller_and_ends_the_call(peer, name, kind):
    def fail(_):
        raise error

    bucket, error = peer.bucket(name, consistent=True), kind()
    revision = bucket.put("key", b"")
    for method in (bucket.update, bucket.wait_for):
        with pytest.raises(kind) as raised:
            method("key", fail)
        assert raised.value is error
    wait_until(lambda: not peer._portal._workers.busy)
    assert bucket.wait_for("key").revision == revision


def test_a_plain_script_is_refused_an_async_function_and_told_of_a_closed_peer(peer, name):
    (bucket := peer.bucket(name, consistent=True)).put("key", b"")
    with pytest.raises(BadInput, match=r"ringway\.asyncio"):
        bucket.wait_for("key", asyncio.sleep)
    with pytest.raises(Unavailable, match="closed"):
        bucket.update("key", lambda _: peer.close())


def test_a_slow_predicate_is_shown_every_value(peer, name):
    def is_last(value):
        seen.append(value)
        return has_written.wait(TIMEOUT) and value == 5

    bucket, seen, has_written = peer.bucket(name, consistent=True, type=int), [], threading.Event()
    bucket.add("n")
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(bucket.wait_for, "n", is_last)
        wait_until(lambda: seen)
        assert [bucket.add("n") for _ in range(5)] == [2, 3, 4, 5, 6]
        has_written.set()
        assert (waiting.result().value, seen) == (5, [1, 2, 3, 4, 5])


@on_asyncio
async def test_a_function_runs_in_its_callers_task_and_may_be_async(peer, name):
    async def increase(old):
        tasks.add(asyncio.current_task())
        return (old or 0) + (await bucket.get("step")).value

    bucket, tasks = peer.bucket(name, consistent=True, type=int), set()
    await bucket.put("step", 2)
    updates = [asyncio.create_task(bucket.update("n", increase)) for _ in range(4)]
    assert (await bucket.wait_for("n", lambda value: value == 8)).value == 8
    await asyncio.gather(*updates)
    assert tasks == set(updates)

    await cancel(await started(bucket.wait_for("n", lambda _: False)))
    wait_until(lambda: not peer._portal._workers.busy)


@on_asyncio
async def test_a_sessions_watch_gives_each_change_once_though_reads_are_cancelled(peer, name):
    bucket = peer.session().bucket(name, consistent=True, type=int)
    async with bucket.watch() as watch:
        for n in range(0, 6, 2):
            await bucket.put("key", n)
            await cancel_as_it_arrives(watch)
            await bucket.put("key", n + 1)
            assert [(await watch.receive()).value for _ in range(2)] == [n, n + 1]
        await peer.bucket(name).put("key", b"no number")
        await cancel_as_it_arrives(watch)
        await bucket.delete("key")
        with pytest.raises(BadInput, match="holds no int"):
            await watch.receive()
        assert (await watch.receive()).deleted


def test_a_page_of_changes_crosses_at_once_with_its_errors_in_their_places(peer, name):
    changes = {"a": b"1", "b": b"no number", "c": b"3"}
    peer.bucket(name, consistent=True).commit(changes)
    with peer.bucket(name, type=int).watch(after=0) as watch:
        assert watch.receive(TIMEOUT).value == 1
        assert len(watch._incoming._items) == 2
        with pytest.raises(BadInput, match="holds no int"):
            watch.receive()
        assert watch.receive().value == 3
    assert list(watch) == []
