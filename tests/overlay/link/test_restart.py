from dataclasses import replace

import pytest
import trio

from ringway_overlay.link import Unreachable, stateless_reset
from ringway_overlay.link.datagrams import BODY, DatagramKind
from tests.overlay.support import ECHO, HANG, ROUND_TRIP, scenario, within

IDEMPOTENT = replace(ECHO, idempotent=True)


async def restart_once_it_has_run(net, peer, successors):
    """Let the next call run, lose every answer to it, and restart the peer."""
    net.drop(lambda sent: sent.source == peer.address and not successors)
    await trio.sleep(ROUND_TRIP)
    assert peer.ran
    successors.append(await net.restart(peer))


@scenario()
async def test_a_restarted_peer_calls_at_once(net):
    a, b = await net.linked_hosts()
    b = await net.restart(b)
    with within(2.2 * ROUND_TRIP):
        await b.call(a)
    with within(1.1 * ROUND_TRIP):
        await a.call(b)


@pytest.mark.parametrize(("method", "uptime"), [(IDEMPOTENT, 0), (ECHO, ROUND_TRIP)])
@scenario()
async def test_a_restarted_peer_is_called_at_once(net, method, uptime):
    a, b = await net.linked_hosts()
    b = await net.restart(b)
    await trio.sleep(uptime)
    with within(3.3 * ROUND_TRIP):
        async with trio.open_nursery() as nursery:
            for n in range(3):
                nursery.start_soon(a.call, b, n, method)
    assert sorted(b.ran) == [0, 1, 2]


@scenario()
async def test_a_restarted_peer_is_called_at_once_when_there_were_two_links_to_it(net):
    a, b = await net.hosts()
    async with trio.open_nursery() as nursery:
        nursery.start_soon(a.call, b)
        nursery.start_soon(b.call, a)
    await net.quiet()
    assert a.traffic.handshakes == 2
    b = await net.restart(b)
    with within(3.3 * ROUND_TRIP):
        await a.call(b, method=IDEMPOTENT)


@scenario()
async def test_a_dial_to_an_old_address_succeeds_when_the_peer_calls_from_its_new_one(net):
    a, b = await net.hosts()
    net.crash(b)
    moved = await net.host(b.credentials)
    net.nursery.start_soon(moved.call, a)
    with within(3 * ROUND_TRIP):
        await a.call(b)
    assert moved.ran == ["hello"]


@scenario()
async def test_a_call_that_may_have_run_before_a_restart_fails_rather_than_run_again(net):
    (a, b), successors = await net.linked_hosts(), []
    net.nursery.start_soon(restart_once_it_has_run, net, b, successors)
    with within(1), pytest.raises(Unreachable, match="restarted"):
        await a.call(b)
    await net.quiet()
    assert (b.ran, successors[0].ran) == (["hello"], [])


@scenario()
async def test_an_idempotent_call_is_repeated_after_a_restart(net):
    (a, b), successors = await net.linked_hosts(), []
    net.nursery.start_soon(restart_once_it_has_run, net, b, successors)
    assert await a.call(b, method=IDEMPOTENT) == "hello"
    assert b.ran == successors[0].ran == ["hello"]


@scenario(loss=0.1, duplication=0.5, reordering=0.5, reordering_delay=1.0)
async def test_no_call_runs_twice_however_often_its_peer_restarts(net):
    a, *lives = await net.hosts()
    answered = set()

    async def call(n):
        try:
            answered.add(await a.call(lives[0], n))
        except Unreachable:
            return

    async with trio.open_nursery() as nursery:
        for n in range(600):
            nursery.start_soon(call, n)
            await trio.sleep(net.world.random.random() / 5)
            if n % 20 == 0:
                lives.append(await net.restart(lives[-1]))
    ran = [n for life in lives for n in life.ran]
    assert len(ran) == len(set(ran))
    assert len(answered) > 200
    assert answered < set(ran)


@pytest.mark.parametrize(
    ("counter", "age", "safe"),
    [
        (7, 1.0, True),
        (7, 60.0, False),  # a late duplicate of the call's own packet drew the RESET
        (6, 1.0, False),  # a later packet drew it, and our clock may have stood still
    ],
)
def test_a_reset_clears_only_calls_that_are_later_by_both_counter_and_clock(counter, age, safe):
    assert stateless_reset.StatelessReset(counter=7, age=30.0).predates(counter, age) == safe


@scenario()
async def test_a_peer_that_comes_back_cancels_the_handlers_of_its_former_self(net):
    a, b = await net.hosts()
    await a.open(b, HANG)
    await b.hanging.wait()
    a = await net.restart(a)
    await a.call(b)
    assert b.cancelled.is_set()


@scenario()
async def test_forged_resets_are_ignored(net):
    a, b = await net.linked_hosts()
    handle = (await a.endpoint.connect(b.contact)).reset_handle
    noise = net.world.random.randbytes
    forgeries = [
        stateless_reset.StatelessReset(0, 1.0).seal(noise(16)),
        bytes([DatagramKind.RESET]) + handle + noise(stateless_reset.RESET_SIZE - BODY),
        *(
            bytes([DatagramKind.RESET]) + sent.data[1 : stateless_reset.RESET_SIZE]
            for sent in net.wire
        ),
    ]
    for forgery in forgeries:
        net.world.carry(forgery, b.address, a.address)
    await net.quiet()
    await a.call(b)
    assert a.traffic.handshakes == 1


@scenario()
async def test_an_eavesdropper_cannot_draw_a_reset_for_a_link_that_is_alive_or_being_made(net):
    (a, b), (spy, heard) = await net.hosts(), net.stranger()

    def probe(data, source, to):
        if spy.address not in (source, to):
            for peer in (a, b):
                spy.send(bytes([DatagramKind.PACKET]) + data[1:BODY] + bytes(40), peer.address)

    net.world.taps.append(probe)
    net.drop(lambda sent: sent.kind == DatagramKind.HELLO, limit=1)  # so that the dial lasts
    await a.call(b)
    await net.quiet()
    assert heard == []
