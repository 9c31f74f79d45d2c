import asyncio
import threading
import time

import pytest

import ringway.asyncio
import ringway.sync
from ringway import Message, TooLarge, View

from .conftest import TIMEOUT, on_asyncio


def test_a_script_gives_its_state_on_its_own_thread_and_counts_what_it_has_not_received(
    peer, ticket, name
):
    threads, total = [], 0

    def state():
        threads.append(threading.current_thread())
        return total

    with peer.group(name, state=state) as group:
        assert group.receive() == group.view
        for n in (1, 2, 3):
            group.send(n)
        total += group.receive(TIMEOUT).value
        snapshot = group.snapshot()
        assert snapshot.states == {peer.id: 1}
        assert [each.value for each in snapshot.in_flight[peer.id]] == [2, 3]
        assert threads == [threading.current_thread()]
        total += group.receive().value + next(group).value
        with pytest.raises(TimeoutError):
            group.receive(timeout=0.05)
        with pytest.raises(TooLarge):
            group.send(bytes(2 << 20))
        with ringway.sync.open_peer(ticket) as other, other.group(name, state=int) as second:
            assert second.state == 6
            assert len(group.view.members) == 1
            assert group.receive().members == group.view.members == (peer.id, other.id)
            assert [each.id for each in peer.group_members(name)] == [peer.id, other.id]
    assert list(group) == []


@on_asyncio
async def test_money_that_is_passed_about_on_asyncio_is_all_in_every_snapshot(peer, name):
    wallets = {}

    async def keep_receiving(me, group):
        async for item in group:
            if isinstance(item, Message) and item.sender != me:
                wallets[me] += item.value
            assert isinstance(item, Message | View)

    async def keep_paying(me, group):
        while True:
            wallets[me] -= 1
            await group.send(1, order="fifo")
            await asyncio.sleep(0)

    async with (
        ringway.asyncio.open_peer(peer.invite(["group:>"])) as other,
        peer.group(name, state=lambda: wallets.setdefault(peer.id, 100)) as first,
        other.group(name, state=lambda: wallets.setdefault(other.id, 100)) as second,
        asyncio.TaskGroup() as tasks,
    ):
        assert second.state == 100
        wallets[other.id] = 100
        members = {peer.id: first, other.id: second}
        running = [
            tasks.create_task(task(*member))
            for member in members.items()
            for task in (keep_receiving, keep_paying)
        ]
        for group in [first, second] * 3:
            snapshot = await group.snapshot()
            flying = [
                m.value for to, ms in snapshot.in_flight.items() for m in ms if m.sender != to
            ]
            assert sum(snapshot.states.values()) + sum(flying) == 200
        for task in running:
            task.cancel()


@on_asyncio
async def test_a_newcomer_on_a_busy_loop_takes_its_state_over_before_a_snapshot_reads_it(
    peer, name
):
    ticket, state, is_ready = peer.invite(["group:>"]), {}, threading.Event()
    has_snapshot_begun = threading.Event()

    def found_and_take_snapshot():
        with ringway.sync.open_peer(ticket) as old, old.group(name, state=lambda: {"n": 1}) as g:
            is_ready.set()
            while len(g.receive(TIMEOUT).members) < 2:
                pass
            time.sleep(0.2)  # for the newcomer to fetch the state
            has_snapshot_begun.set()
            return g.snapshot()

    def keep_loop_busy():
        has_snapshot_begun.wait(TIMEOUT)
        time.sleep(0.2)

    taking = asyncio.create_task(asyncio.to_thread(found_and_take_snapshot))
    await asyncio.to_thread(is_ready.wait, TIMEOUT)
    asyncio.get_running_loop().call_soon(keep_loop_busy)
    async with peer.group(name, state=lambda: state) as group:
        state.update(group.state)
        assert list((await taking).states.values()) == [{"n": 1}] * 2
