import pytest
import trio

from ringway_overlay import codec
from ringway_overlay.access import MEMBER
from ringway_overlay.errors import BadInput, Denied, Malformed, TooLarge, Unavailable
from ringway_overlay.link import Left, NotServed, Unreachable
from ringway_overlay.link.datagrams import BASE_SIZE, DatagramKind
from ringway_overlay.link.transport.multiplexer import MAX_STREAMS
from ringway_overlay.rpc import MAX_MESSAGE, Method
from ringway_overlay.tasks import Future
from tests.overlay.support import CUSTOM_CALL, ECHO, HANG, ROUND_TRIP, scenario, within


@pytest.mark.parametrize("loss", [0, 0.2])
@scenario(duplication=0.5, reordering=0.5, reordering_delay=2.0)
async def test_calls_run_once_when_datagrams_are_duplicated_delayed_and_reordered(net, loss):
    net.conditions.loss = loss
    a, b = await net.hosts()

    async def call_in_turn(numbers):
        for n in numbers:
            assert await a.call(b, n) == n

    async with trio.open_nursery() as nursery:
        for first in range(10):
            nursery.start_soon(call_in_turn, range(first, 300, 10))
    await net.quiet()
    assert sorted(b.ran) == list(range(300))
    assert b.traffic.replayed > 0
    assert a.traffic.malformed == b.traffic.malformed == 0


@scenario()
async def test_a_call_whose_replies_are_lost_does_not_run_again(net):
    a, b = await net.linked_hosts()
    net.drop(lambda sent: sent.source == b.address, limit=8)
    assert await a.call(b) == "hello"
    assert b.ran == ["hello"]


@scenario()
async def test_a_run_of_calls_costs_two_datagrams_each(net):
    a, b = await net.linked_hosts()
    net.wire.clear()
    for n in range(50):
        await a.call(b, n)
    assert len(net.wire) == 100


@scenario()
async def test_calls_that_are_ready_together_share_datagrams(net):
    async def echo(_, request):
        return request

    a, b = await net.linked_hosts()
    b.rpc.serve(CUSTOM_CALL, echo)
    net.wire.clear()
    async with trio.open_nursery() as nursery:
        for n in range(50):
            nursery.start_soon(a.call, b, n, CUSTOM_CALL)
    assert len(net.wire) <= 12


@scenario(loss=0.05, reordering=0.05)
async def test_large_calls_are_cut_into_datagrams_and_put_together_again(net):
    a, b = await net.hosts()
    for size in [0, *range(1100, 1170, 3), *range(65_515, 65_540, 6), 1_200_000]:
        request = net.world.random.randbytes(size)
        assert await a.call(b, request) == request


@scenario(mtu=BASE_SIZE, loss=0.2)
async def test_no_datagram_but_a_probe_is_larger_than_the_path_is_known_to_carry(net):
    a, b = await net.hosts()
    async with trio.open_nursery() as nursery:
        for size in range(0, 3000, 20):
            nursery.start_soon(a.call, b, bytes(size))
    assert {len(sent.data) for sent in net.wire if len(sent.data) > BASE_SIZE} == {1350}


@scenario()
async def test_a_request_over_the_limit_is_refused_by_whichever_side_knows(net):
    a, b = await net.hosts()
    strict, lax = (Method("m", bytes, int, right=MEMBER, limit=limit) for limit in (100, 2**30))
    b.rpc.serve(strict, lambda _, request: len(request))
    assert await a.call(b, bytes(98), strict) == 98
    for method, size in [(strict, 99), (lax, 99), (lax, MAX_MESSAGE)]:
        with pytest.raises(TooLarge):
            await a.call(b, bytes(size), method)
    await net.quiet()


@scenario()
async def test_a_reply_over_the_limit_fails_the_call(net):
    a, b = await net.hosts()
    b.rpc.serve(CUSTOM_CALL, lambda *_: bytes(MAX_MESSAGE))
    with pytest.raises(TooLarge):
        await a.call(b, None, CUSTOM_CALL)


@scenario()
async def test_calls_past_the_limit_of_open_streams_wait_their_turn(net):
    a, b = await net.hosts()
    running, counts = set(), []

    async def linger(remote, n):
        running.add(n)
        counts.append(len(running))
        await trio.sleep(5)
        running.remove(n)

    b.rpc.serve(CUSTOM_CALL, linger)
    async with trio.open_nursery() as nursery:
        for n in range(MAX_STREAMS + 50):
            nursery.start_soon(a.call, b, n, CUSTOM_CALL)
    assert (len(counts), max(counts)) == (MAX_STREAMS + 50, MAX_STREAMS)


@scenario()
async def test_a_peer_calls_itself_without_the_network(net):
    host = await net.host()
    assert await host.call(host) == "hello"
    await host.upload(host, bytes(2 << 20))
    assert net.wire == []
    assert host.traffic.datagrams_received == host.traffic.handshakes == 0


@scenario()
async def test_any_function_that_returns_an_awaitable_can_be_a_handler(net):
    a, b = await net.hosts()
    b.rpc.serve(CUSTOM_CALL, lambda remote, request: b.call(a, request))
    assert await a.call(b, "and back", CUSTOM_CALL) == "and back"


@scenario()
async def test_a_withdrawn_method_is_not_served(net):
    a, b = await net.hosts()
    b.rpc.withdraw(ECHO)
    with pytest.raises(NotServed, match="'echo'"):
        await a.call(b)


@pytest.mark.parametrize(
    ("raised", "seen"),
    [
        (Denied, Denied),
        (TooLarge, TooLarge),
        (BadInput, BadInput),
        (Unreachable, Unavailable),  # it is a third peer that could not be reached
        (Left, Unavailable),
    ],
)
@scenario()
async def test_an_error_in_a_handler_reaches_the_caller(net, raised, seen):
    a, b = await net.hosts()

    async def fail(remote, request):
        raise raised("because " + "é" * 5000)

    b.rpc.serve(CUSTOM_CALL, fail)
    with pytest.raises(seen, match="because é") as caught:
        await a.call(b, None, CUSTOM_CALL)
    assert caught.type is seen


@scenario()
async def test_a_bug_in_a_handler_is_reported_there_and_not_disclosed(net):
    a, b = await net.hosts()
    bugs = []
    b.endpoint.world.report_bug = bugs.append
    b.rpc.serve(CUSTOM_CALL, lambda *_: {}["secret"])
    with pytest.raises(Unavailable, match=r"^the peer failed while it handled the request$"):
        await a.call(b, None, CUSTOM_CALL)
    assert [type(bug) for bug in bugs] == [KeyError]
    assert await a.call(b) == "hello"


@scenario()
async def test_cancelling_a_call_cancels_its_handler_even_if_datagrams_are_lost(net):
    a, b = await net.hosts()
    async with trio.open_nursery() as nursery:
        nursery.start_soon(a.call, b, None, HANG)
        await b.hanging.wait()
        net.drop(lambda sent: sent.source == a.address, limit=2)
        nursery.cancel_scope.cancel()
    with within(1):
        await b.cancelled.wait()


@scenario()
async def test_a_call_that_is_cancelled_beforehand_sends_nothing(net):
    a, b = await net.hosts()
    with trio.move_on_after(0):
        await a.call(b)
    assert net.wire == []


@scenario()
async def test_a_request_that_its_cancellation_overtakes_never_runs(net):
    a, b = await net.linked_hosts()
    held = net.drop(lambda sent: sent.kind == DatagramKind.PACKET, limit=1)
    with trio.move_on_after(ROUND_TRIP / 2):
        await a.call(b)
    await net.quiet()
    net.world.carry(*held[0])
    await net.quiet()
    assert b.ran == []


@scenario()
async def test_releases_with_more_and_fewer_fields_understand_each_other(net):
    class Old(codec.Message, frozen=True):
        text: str

    class New(Old, frozen=True):
        urgent: bool = False

    a, b = await net.hosts()
    old, new = (Method("m", kind, kind, right=MEMBER) for kind in (Old, New))
    a.rpc.serve(new, lambda _, request: New(request.text, urgent=True))
    b.rpc.serve(old, lambda _, request: request)
    assert await a.call(b, New("hi", urgent=True), new) == New("hi")
    assert await b.call(a, Old("hi"), old) == Old("hi")


@scenario()
async def test_a_request_or_reply_of_the_wrong_type_fails_only_that_call(net):
    a, b = await net.hosts()
    method = Method("m", int, int, right=MEMBER)
    b.rpc.serve(method, lambda *_: "no number")
    for request in ("no number", 1):
        with pytest.raises(Malformed, match="Expected `int`"):
            await a.call(b, request, method)
    assert b.traffic.malformed == 1
    assert await a.call(b) == "hello"
    assert a.traffic.handshakes == 1


@scenario()
async def test_calls_and_their_later_replies_need_no_task_and_share_datagrams(net):
    host, client = await net.host(), await net.client()
    await client.call(host)
    await net.quiet()
    replies = [Future() for _ in range(40)]
    host.rpc.serve(CUSTOM_CALL, lambda _, number: replies[number])
    tasks = trio.lowlevel.current_statistics().tasks_living
    net.wire.clear()
    calls = [client.rpc.start(host.contact, CUSTOM_CALL, number) for number in range(40)]
    await trio.sleep(ROUND_TRIP)
    assert trio.lowlevel.current_statistics().tasks_living == tasks
    replies[0].set_error(Denied("not that one"))
    for number, reply in enumerate(replies[1:], 1):
        reply.set_result(-number)
    assert [await call.wait() for call in calls[1:]] == [-number for number in range(1, 40)]
    with pytest.raises(Denied, match="not that one"):
        await calls[0].wait()
    assert len(net.wire) <= 8


@pytest.mark.parametrize("delay", [0, ROUND_TRIP / 2, 3 * ROUND_TRIP])
@scenario()
async def test_a_started_call_that_is_cancelled_is_never_done_and_leaves_nothing(net, delay):
    a, b = await net.hosts()
    call = a.rpc.start(b.contact, HANG, None)
    if delay:
        await trio.sleep(delay)
    call.cancel()
    await net.quiet()
    assert not call.is_done
    assert b.cancelled.is_set() == b.hanging.is_set() == (delay > ROUND_TRIP)


@scenario()
async def test_a_callback_that_hears_of_a_restart_may_call_again_at_once(net):
    a, b = await net.linked_hosts()
    first, again = a.rpc.start(b.contact, HANG, None), []
    first.when_done(lambda: again.append(a.rpc.start(b.contact, ECHO, "again")))
    await b.hanging.wait()
    await net.restart(b)
    with pytest.raises(Unreachable, match="restarted"):
        await first.wait()
    assert await again[0].wait() == "again"


@scenario()
async def test_a_reply_that_is_given_after_its_peer_has_closed_goes_nowhere(net):
    a, b = await net.linked_hosts()
    reply = Future()
    b.rpc.serve(CUSTOM_CALL, lambda *_: reply)
    call = a.rpc.start(b.contact, CUSTOM_CALL, None)
    await trio.sleep(ROUND_TRIP)
    b.rpc.start(a.contact, ECHO, "in flight as it closes")
    net.stop(b)
    with pytest.raises(Left):
        await call.wait()
    reply.set_result("too late")
