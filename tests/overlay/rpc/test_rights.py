from dataclasses import replace

import pytest
import trio

from ringway_overlay.access import CLIENT, HOST, INSPECT, SKEW_ALLOWANCE, Chain
from ringway_overlay.errors import Denied
from ringway_overlay.link import Refused, Unreachable
from ringway_overlay.link.datagrams import DatagramKind
from ringway_overlay.rpc import Method, StreamMethod
from tests.overlay.support import CUSTOM_CALL, ROUND_TRIP, founder, scenario, within


def foreign(net):
    credentials = net.issue(HOST, issuer=founder(b"x" * 32))
    return replace(credentials, network=net.founder.network, chain=Raw(credentials.chain))


def altered(net):
    credentials = net.issue("sub:a")
    return replace(credentials, chain=Raw(bytes(credentials.chain).replace(b"sub:a", b"sub:>")))


def borrowed(net):
    return replace(net.issue(HOST), chain=net.issue(HOST).chain)


def expired(net):
    return net.issue(HOST, expires=int(net.world.boot().wall_time() - SKEW_ALLOWANCE - 1))


def empty(net):
    return replace(net.issue(HOST), chain=Chain(net.founder.network.root))


class Raw(bytes):
    """Stands in for a chain that would not pass its own holder's checks."""

    root = founder().network.root


INVALID = pytest.mark.parametrize(
    ("forge", "reason"),
    [
        (foreign, "not from this network"),
        (altered, "altered"),
        (borrowed, "belongs to another key"),
        (expired, "expired at .* UTC$"),
        (empty, "cannot be understood"),
    ],
)


@INVALID
@scenario()
async def test_a_caller_with_an_invalid_chain_is_refused_and_told_why(net, forge, reason):
    host, client = await net.host(), await net.client(forge(net))
    with within(2.2 * ROUND_TRIP), pytest.raises(Denied, match=reason):
        await client.call(host)
    assert (host.ran, host.traffic.refused, host.traffic.handshakes) == ([], 1, 0)


@INVALID
@scenario()
async def test_a_host_with_an_invalid_chain_learns_nothing_of_its_caller(net, forge, reason):
    client, impostor = await net.client(), await net.host(forge(net))
    with pytest.raises(Refused, match=reason):
        await client.call(impostor)
    assert {sent.kind for sent in net.sent(by=client)} == {DatagramKind.HELLO}


@scenario()
async def test_a_lost_refusal_is_repeated(net):
    host, client = await net.host(), await net.client(expired(net))
    net.drop(lambda sent: sent.kind == DatagramKind.PACKET and sent.source == host.address, limit=2)
    with pytest.raises(Denied, match="expired"):
        await client.call(host)


@pytest.mark.parametrize(
    ("rights", "needed", "allowed"),
    [
        ([CLIENT], HOST, False),
        ([HOST], HOST, False),  # it may be a host, but does not run as one
        ([CLIENT], INSPECT, True),
        (["sub:a.>"], "sub", True),
        (["sub:a.>"], "pub", False),
        (["sub:a.>"], INSPECT, False),
    ],
)
@scenario()
async def test_a_client_may_call_only_methods_whose_right_it_has(net, rights, needed, allowed):
    host, client = await net.host(), await net.client(net.issue(*rights))
    method, ran = Method("guarded", int, None, right=needed), []
    host.rpc.serve(method, lambda remote, request: ran.append(request))
    if allowed:
        await client.call(host, 1, method)
    else:
        with pytest.raises(Denied, match=f"the right '{needed}' is missing"):
            await client.call(host, 1, method)
    assert (len(ran), host.traffic.refused) == (allowed, not allowed)
    assert await client.call(host) == "hello"


@scenario()
async def test_only_a_host_may_open_a_stream_for_hosts(net):
    (a, b), client = await net.hosts(), await net.client()
    method = StreamMethod("guarded", None, right=HOST)
    a.rpc.serve_stream(method, lambda stream, _: stream.send(b"welcome"))
    with await b.open(a, method) as stream:
        assert await stream.receive_bytes() == b"welcome"
    with await client.open(a, method) as stream, pytest.raises(Denied):
        await stream.receive_bytes()


@pytest.mark.parametrize("right", [CLIENT, "host:anything"])
@scenario()
async def test_a_client_cannot_promote_itself_to_host(net, right):
    host = await net.host()
    pretender = await net.host(net.issue(HOST, issuer=net.issue(right)))
    with pytest.raises(Refused, match="the right 'host' is missing"):
        await pretender.call(host)


@scenario()
async def test_a_handler_sees_who_is_calling(net):
    host, client = await net.host(), await net.client(net.issue(CLIENT, name="alice"))
    host.rpc.serve(CUSTOM_CALL, lambda who, _: [who.id.hex(), who.chain.name, who.is_host])
    assert await client.call(host, None, CUSTOM_CALL) == [client.contact.id.hex(), "alice", False]


@scenario()
async def test_a_chain_that_expires_ends_the_link_that_it_opened(net):
    host = await net.host()
    ends = int(host.endpoint.world.wall_time()) + 100
    client = await net.client(net.issue(CLIENT, expires=ends))
    await trio.sleep(100 + SKEW_ALLOWANCE - 1)
    await client.call(host, "in time")
    await trio.sleep(2)
    with pytest.raises(Denied, match="expired"):
        await client.call(host, "too late")
    assert host.ran == ["in time"]


@scenario()
async def test_a_host_whose_chain_expired_is_unreachable_to_those_linked_to_it(net):
    client = await net.client()
    host = await net.host(net.issue(HOST, expires=int(client.endpoint.world.wall_time())))
    await client.call(host)
    await trio.sleep(SKEW_ALLOWANCE + 1)
    with pytest.raises(Unreachable, match="expired"):
        await client.call(host)


@pytest.mark.parametrize("fast", [0, 1])
@scenario()
async def test_clock_skew_that_makes_a_chain_look_expired_is_named(net, fast):
    ends = int(net.world.boot().wall_time()) + 3600
    peers = [await net.host(net.issue(HOST, expires=ends)) for _ in range(2)]
    peers[fast].endpoint.world.machine.clock_skew = 86_400
    with pytest.raises(Refused, match="clocks are 86400 s apart"):
        await peers[0].call(peers[1])


@scenario()
async def test_clock_skew_does_not_matter_to_chains_that_never_expire(net):
    a, b = await net.hosts()
    b.endpoint.world.machine.clock_skew = -86_400
    assert await a.call(b) == "hello"
