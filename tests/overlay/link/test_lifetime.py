"""How links rest and end: idleness, eviction, goodbyes and dead peers."""

import gc

import pytest
import trio

from ringway_overlay.errors import Denied, Unavailable
from ringway_overlay.link import Left, Unreachable, cache
from ringway_overlay.link.datagrams import DatagramKind
from ringway_overlay.link.link import Link
from ringway_overlay.link.transport.connection import SILENCE_LIMIT
from tests.overlay.support import CUSTOM_CALL, ECHO, HANG, ROUND_TRIP, scenario, within


@scenario()
async def test_an_idle_link_has_no_task_no_timer_and_no_traffic(net):
    a, b = await net.hosts()
    tasks = trio.lowlevel.current_statistics().tasks_living
    await a.call(b)
    await b.upload(a, bytes(100_000))
    with within(7):
        await net.quiet()
    assert trio.lowlevel.current_statistics().tasks_living == tasks

    net.wire.clear()
    await trio.sleep(86_400)
    assert net.wire == []
    with within(1.1 * ROUND_TRIP):
        await a.call(b)


@scenario()
async def test_a_closed_link_does_not_wait_for_the_collector(net):
    a, b = await net.linked_hosts()
    ours = (await a.endpoint.connect(b.contact)).local_id
    gc.disable()
    try:
        a.endpoint.release(b.contact.id)
        await net.quiet()
        links = (each for each in gc.get_objects() if type(each) is Link)
        assert not any(each.local_id == ours and each._owner is a.endpoint for each in links)
    finally:
        gc.enable()


@scenario(loss=0.1)
async def test_a_slow_handler_is_not_taken_for_a_dead_peer(net):
    a, b = await net.hosts()

    async def ponder(remote, request):
        await trio.sleep(600)

    b.rpc.serve(CUSTOM_CALL, ponder)
    await a.call(b, None, CUSTOM_CALL)
    assert len(net.wire) < 600


@pytest.mark.parametrize("linked", [False, True])
@scenario()
async def test_a_call_to_a_dead_peer_is_soon_overdue_and_fails_in_bounded_time(net, linked):
    a, b = await (net.linked_hosts() if linked else net.hosts())
    net.crash(b)
    began, overdue = trio.current_time(), []
    with within(SILENCE_LIMIT + 1), pytest.raises(Unreachable, match=r"10\.0\.0\.2:7400"):
        await a.rpc.call(b.contact, ECHO, None, lambda: overdue.append(trio.current_time()))
    assert overdue[0] - began < 7 * ROUND_TRIP
    await net.quiet()


@scenario()
async def test_when_a_link_is_cut_during_a_call_both_sides_give_up_in_bounded_time(net):
    a, b = await net.hosts()

    async def cut():
        await b.hanging.wait()
        await trio.sleep(1)
        net.world.partition([b.endpoint.world.machine])

    net.nursery.start_soon(cut)
    with within(SILENCE_LIMIT + 8):
        with pytest.raises(Unreachable, match="stopped answering"):
            await a.call(b, None, HANG)
        await b.cancelled.wait()


@scenario()
async def test_a_trickle_of_new_calls_does_not_hide_a_dead_peer(net):
    a, b = await net.linked_hosts()
    net.crash(b)

    async def trickle():
        while True:
            with trio.move_on_after(0.04):
                await a.call(b)

    with within(SILENCE_LIMIT + 1), pytest.raises(Unreachable):
        await trickle()


@scenario()
async def test_a_ping_tells_the_living_from_the_dead(net):
    a, b = await net.linked_hosts()
    with within(1.1 * ROUND_TRIP):
        await a.endpoint.ping(b.contact)
    assert a.endpoint.last_heard(b.contact.id) == trio.current_time()
    net.crash(b)
    with pytest.raises(Unreachable):
        await a.endpoint.ping(b.contact)


@pytest.mark.parametrize("linked", [False, True])
@scenario()
async def test_dropping_a_peer_fails_what_waits_on_it_at_once(net, linked):
    a, b = await (net.linked_hosts() if linked else net.hosts())
    net.crash(b)
    verdict = Unreachable("known to be gone")
    net.world.timers.call_at(trio.current_time() + 1, a.endpoint.drop, b.contact.id, verdict)
    with within(1.01), pytest.raises(Unreachable, match="known to be gone"):
        await a.call(b)


@scenario()
async def test_a_peer_that_closes_says_goodbye_and_calls_no_more(net):
    a, b = await net.linked_hosts()
    left = []
    a.rpc.on_left.append(left.append)
    net.stop(b)
    with within(ROUND_TRIP), pytest.raises(Left):
        await a.call(b)
    assert [remote.contact for remote in left] == [b.contact]
    for callee in (a, b):
        with pytest.raises(Unavailable, match="closed"):
            await b.call(callee)


@scenario()
async def test_a_full_cache_drops_its_longest_idle_link_and_spares_busy_ones(net, monkeypatch):
    monkeypatch.setattr(cache, "MAX_LINKS", 3)
    host, busy, oldest, recent, newcomer = await net.hosts(5)
    net.nursery.start_soon(busy.call, host, None, HANG)
    await host.hanging.wait()
    for peer in (oldest, recent, newcomer, recent, oldest):
        await peer.call(host)
        await trio.sleep(2 * ROUND_TRIP)
    assert [peer.traffic.handshakes for peer in (busy, oldest, recent)] == [1, 2, 1]
    assert not host.cancelled.is_set()


@scenario()
async def test_links_that_have_long_been_silent_go_when_another_is_made(net):
    host, crashed, busy, regular, newcomer = await net.hosts(5)
    await crashed.call(host)
    await net.quiet()
    net.crash(crashed)
    net.nursery.start_soon(busy.call, host, None, HANG)
    for _ in range(3):
        await regular.call(host)
        await trio.sleep(cache.IDLE_TIMEOUT / 2)
    await newcomer.call(host)
    linked = {remote.id for remote in host.endpoint.remotes()}
    assert linked == {peer.contact.id for peer in (busy, regular, newcomer)}


@pytest.mark.parametrize("told", ["too late", "never"])
@scenario()
async def test_a_call_on_a_link_that_the_other_side_evicted_runs_once(net, monkeypatch, told):
    monkeypatch.setattr(cache, "MAX_LINKS", 1)
    host, caller = await net.hosts()
    await caller.call(host, "before")
    await net.quiet()

    farewells = net.drop(lambda sent: sent.to == caller.address, limit=1)
    await (await net.client()).call(host, "newcomer")
    await net.quiet()
    if told == "too late":
        net.world.carry(*farewells[0])
    await caller.call(host, "after")
    assert host.ran == ["before", "newcomer", "after"]
    assert caller.traffic.handshakes == 2


@scenario()
async def test_a_link_that_still_owes_an_error_is_not_evicted(net, monkeypatch):
    """Its caller would take the eviction as leave to repeat a call that has run."""
    monkeypatch.setattr(cache, "MAX_LINKS", 1)
    caller, host = await net.linked_hosts()
    newcomer = await net.client()

    def refuse(remote, request):
        host.ran.append(request)
        raise Denied("no")

    async def deliver_in_one_batch():
        await newcomer.endpoint.connect(host.contact)
        host.endpoint.demux.receive([(sent.data, sent.source) for sent in held])

    host.rpc.serve(CUSTOM_CALL, refuse)
    held = net.drop(lambda sent: sent.kind in (DatagramKind.PACKET, DatagramKind.FINISH), limit=2)
    net.nursery.start_soon(deliver_in_one_batch)
    with pytest.raises(Denied):
        await caller.call(host, "once", CUSTOM_CALL)
    assert [sent.kind for sent in held] == [DatagramKind.PACKET, DatagramKind.FINISH]
    assert host.ran == ["once"]
