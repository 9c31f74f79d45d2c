"""Locks and their kin, held by threads, by asyncio tasks and by processes."""

import asyncio
import collections
import contextlib
import itertools
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import ringway.sync
from ringway import BadInput, Locked, LockLost
from ringway.inspection import Internals
from ringway_overlay.world.real import RealWorld
from tests.peers.bridge.conftest import (
    TIMEOUT,
    cancel,
    cancel_as_it_arrives,
    on_asyncio,
    started,
    wait_until,
)

BRIEF = 2  # a ttl that a test can wait out
ENDLESS = 3600  # a ttl that no test can


@pytest.fixture(scope="module")
def other(invite):
    with ringway.sync.open_peer(invite("client", "inspect")) as other:
        yield other


def claims(other, name):
    return [each for each in other.locks() if each.lock == name]


@pytest.fixture
def suspend(monkeypatch):
    """Has a peer that was opened later find that its machine has slept through any lease."""
    asleep, uptime = collections.Counter(), RealWorld.uptime
    monkeypatch.setattr(RealWorld, "uptime", lambda world: uptime(world) + asleep[id(world)])
    return lambda peer: asleep.update({id(Internals(peer._inner).context.world): 100})


@contextlib.contextmanager
def stalled(peer):
    is_stalled, may_go_on = threading.Event(), threading.Event()
    peer._portal.post(lambda: (is_stalled.set(), may_go_on.wait(TIMEOUT)))
    assert is_stalled.wait(TIMEOUT)
    try:
        yield
    finally:
        may_go_on.set()


def test_threads_take_turns_and_each_has_a_higher_fence(peer, name):
    def work(_):
        with peer.lock(name) as lock:
            count = bucket.get("n", holding=lock)
            bucket.put("n", count.value + 1 if count else 1, holding=lock)
            fences.append(lock.fence)
        return lock.held

    bucket, fences = peer.bucket(name, consistent=True, type=int), []
    with ThreadPoolExecutor(4) as pool:
        assert not any(pool.map(work, range(12)))
    assert (bucket.get("n").value, fences) == (12, sorted(set(fences)))


def test_a_lock_is_opened_and_closed_by_different_threads_and_fences_any_peer(peer, other, name):
    lock, bucket = peer.lock(name), other.bucket(name, consistent=True)
    with ThreadPoolExecutor() as pool:
        pool.submit(lock.open).result()
    with pytest.raises(BadInput, match="in use"):
        lock.open()
    with pytest.raises(Locked):
        other.lock(name, wait=False).open()
    assert bucket.add("n", holding=lock) == 1
    lock.close()
    with pytest.raises(LockLost, match="released"):
        bucket.add("n", holding=lock)
    with other.lock(name, wait=False) as later:
        assert later.fence > lock.fence
    with lock:
        assert lock.held


def test_held_turns_false_by_the_clock_alone_and_leaving_raises(suspend, peer, name):
    bucket = peer.bucket(name, consistent=True)
    lock = peer.lock(name).open()
    with stalled(peer):
        assert lock.held
        assert lock.valid_for > 0
        suspend(peer)
        assert (lock.held, lock.valid_for) == (False, 0)
    with pytest.raises(LockLost):
        bucket.put("key", b"", holding=lock)
    with pytest.raises(LockLost, match="ttl"):
        lock.__exit__(None, None, None)
    with pytest.raises(KeyError), lock:
        raise KeyError(suspend(peer))


def test_closing_the_peer_loses_its_locks(peer, other, name):
    with pytest.raises(LockLost, match="closed"), peer.lock(name, ttl=ENDLESS) as lock:
        peer.close()
    assert (lock.held, claims(other, name)) == (False, [])


def test_semaphores_barriers_and_elections_work_from_threads(peer, other, name):
    with peer.semaphore(name, 2), other.semaphore(name, 2), pytest.raises(Locked):
        peer.semaphore(name, 2, wait=False).open()
    with ThreadPoolExecutor() as pool:
        places = pool.map(lambda each: each.barrier(f"{name}.b", 2).wait(), [peer, other])
        assert sorted(places) == [0, 1]
    with other.watch_leader(name) as leaders:
        assert next(leaders) is None
        with pytest.raises(TimeoutError):
            leaders.receive(timeout=0)
        with peer.lead(name, {"port": 7}) as term:
            leader = leaders.receive(TIMEOUT)
            assert (leader.id, leader.value, leader.fence) == (peer.id, {"port": 7}, term.fence)
            assert peer.leader(name) == leader
        assert leaders.receive(TIMEOUT) is None
    assert list(leaders) == []
    assert "locks" in {group.name for group in other.raft_status()}


def test_ctrl_c_at_any_call_leaves_no_claim_behind(peer, name):
    """Python checks for signals as a function starts, and as a built-in one returns.

    Nothing can guard the very start of `__exit__`.
    """

    def interrupt(frame, event, _):
        is_ours = frame.f_globals["__name__"].startswith("ringway")
        is_start_of_exit = event == "call" and frame.f_code.co_name == "__exit__"
        is_checked = event in ("call", "c_return") and is_ours and not is_start_of_exit
        if is_checked and next(calls) == moment:
            raise KeyboardInterrupt

    with peer.lock(name):  # which installs the handler of SIGTERM
        pass
    for moment in itertools.count():
        lock, calls = peer.lock(name, wait=False, ttl=ENDLESS), itertools.count()
        with contextlib.suppress(KeyboardInterrupt):
            sys.setprofile(interrupt)
            try:
                with lock:
                    pass
            finally:
                sys.setprofile(None)
        assert not lock.held
        wait_until(lambda: not peer._portal._workers.busy)
        with peer.lock(name, wait=False):
            if next(calls) <= moment:
                break
    assert moment > 20


def test_ctrl_c_that_ends_a_peer_frees_its_locks(ticket, other, name):
    def work():
        with ringway.sync.open_peer(ticket) as peer, peer.lock(name, ttl=ENDLESS):
            peer.lock(f"{name}.open", ttl=ENDLESS).open()
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        work()
    assert claims(other, name) == claims(other, f"{name}.open") == []


@on_asyncio
async def test_a_lost_lock_cancels_its_block_and_those_inside_it(peer, name, suspend):
    async def work(*names):
        async with contextlib.AsyncExitStack() as stack:
            for each in names:
                await stack.enter_async_context(peer.lock(each))
            async with asyncio.timeout(TIMEOUT):
                suspend(peer)
                await asyncio.Event().wait()

    for names in ([name], [name, f"{name}.inner"]):
        with pytest.raises(LockLost):
            await work(*names)
        assert asyncio.current_task().cancelling() == 0


@pytest.mark.parametrize(
    ("reaction", "raised"),
    [("cancelled too", asyncio.CancelledError), ("swallows", LockLost), ("fails", KeyError)],
)
@on_asyncio
async def test_what_a_block_raises_when_its_lock_is_lost(peer, name, suspend, reaction, raised):
    async def work():
        async with peer.lock(name):
            suspend(peer)
            try:
                await asyncio.Event().wait()
            except asyncio.CancelledError:
                if reaction == "fails":
                    raise KeyError from None
                if reaction == "cancelled too":
                    task.cancel()
                    await asyncio.sleep(0)

    with pytest.raises(raised):
        await (task := asyncio.create_task(work()))
    assert task.cancelling() == (reaction == "cancelled too")


@on_asyncio
async def test_a_loss_that_the_loop_learns_of_late_cancels_nothing_outside_the_block(
    peer, name, suspend
):
    async def work():
        async with peer.lock(name) as lock:
            suspend(peer)
            wait_until(lambda: lock._job.done.is_set)

    with pytest.raises(LockLost):
        await work()
    assert await peer.leader(f"{name}.other") is None
    assert asyncio.current_task().cancelling() == 0


@on_asyncio
async def test_a_lock_that_is_lost_before_its_task_wakes_is_not_entered(peer, name, suspend):
    lock = peer.lock(name)
    with stalled(peer):  # so that the task has to wait
        acquiring = await started(lock.__aenter__())
    wait_until(lambda: lock._inner.held)
    suspend(peer)
    with pytest.raises(LockLost):
        await acquiring


@on_asyncio
async def test_a_blocked_loop_keeps_its_lock(peer, other, name):
    async with peer.lock(name, ttl=BRIEF) as lock:
        wait_until(lambda: claims(other, name)[0].age > BRIEF)
        assert lock.held


@on_asyncio
async def test_a_cancelled_acquire_or_release_leaves_no_claim_behind(peer, other, name):
    lock = peer.lock(name, ttl=ENDLESS)
    with other.lock(name):
        acquiring = await started(lock.open())
        wait_until(lambda: len(claims(other, name)) == 2)
        await cancel(acquiring)
        wait_until(lambda: len(claims(other, name)) == 1)

    with stalled(peer):
        acquiring = await started(lock.open())
    wait_until(lambda: lock._inner.held)  # the grant has come, and the task has yet to wake
    await cancel(acquiring)
    assert not lock.held

    lock = await peer.lock(name, wait=False, ttl=ENDLESS).open()
    await cancel(await started(lock.close()))
    assert not lock.held
    wait_until(lambda: not claims(other, name))


@on_asyncio
async def test_tasks_meet_at_a_barrier_and_a_cancelled_read_keeps_an_absent_leader(peer, name):
    barrier = peer.barrier(f"{name}.b", 3)
    assert sorted(await asyncio.gather(*(barrier.wait() for _ in range(3)))) == [0, 1, 2]
    async with peer.watch_leader(name) as leaders:
        await cancel_as_it_arrives(leaders)
        assert await leaders.receive() is None
        async with peer.lead(name, "here"):
            assert (await anext(leaders)).value == "here"


HOLDER = """if True:
    import multiprocessing, os, signal, sys, time, ringway.sync
    ticket, name = input().split()
    peer = ringway.sync.open_peer(ticket)
    with peer.lock(name, ttl=3600) as lock:
        if not (child := os.fork()):
            sys.exit(lock.held)
        assert os.waitpid(child, 0)[1] == 0
        for _ in range(10):
            worker = multiprocessing.get_context("fork").Process(target=time.sleep, args=[60])
            worker.start(), worker.terminate(), worker.join()
        assert lock.held and peer.leader(name).fence == lock.fence
        peer.lock(f"{name}.open", ttl=3600).open()
        print("holding", flush=True)
        sys.stdin.read()
"""


@pytest.mark.parametrize("status", [0, -signal.SIGTERM])
def test_a_process_frees_its_locks_as_it_ends_and_its_children_do_not(ticket, other, name, status):
    command = [sys.executable, "-W", "ignore", "-c", HOLDER]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as holder:
        print(ticket, name, file=holder.stdin, flush=True)
        assert holder.stdout.readline() == "holding\n"
        assert len(claims(other, name)) == 1
        holder.terminate() if status else holder.stdin.close()
        assert holder.wait(TIMEOUT) == status
    assert claims(other, name) == claims(other, f"{name}.open") == []
