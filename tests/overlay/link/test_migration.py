"""Changes of address and forwarding, against those who would abuse them."""

import pytest
import trio

from ringway_overlay import codec
from ringway_overlay.errors import BadInput
from ringway_overlay.identity import Id
from ringway_overlay.limits import tenants
from ringway_overlay.link import Contact, Via
from ringway_overlay.link.datagrams import BASE_SIZE, DatagramKind
from ringway_overlay.link.nat.hole_punch import PADDING_PER_ADDRESS
from ringway_overlay.link.nat.path_validation import PunchRequest
from ringway_overlay.world import format_address
from tests.overlay.link.test_handshake import with_longest_chain
from tests.overlay.support import ECHO, ROUND_TRIP, scenario, within


async def hidden_client(net, host, credentials=None):
    """One behind a symmetric NAT, whose contact goes through a host."""
    client = await net.client(credentials)
    net.world.move(client.endpoint.world.machine, net.world.add_nat(symmetric=True))
    await client.call(host)
    client.contact = Contact(client.contact.id, (), via=Via.of(host.contact))
    return client


async def send_sealed(peer, other, kind, content):
    link = await peer.endpoint.connect(other.contact)
    link.send_sealed(kind, content, link.path)


@scenario()
async def test_a_replayed_packet_draws_nothing(net):
    a, b = await net.linked_hosts()
    thief, heard = net.stranger()
    for sent in net.sent(DatagramKind.PACKET, by=a):
        thief.send(sent.data, b.address)
    await net.quiet()
    assert (heard, b.traffic.moves) == ([], 0)


@scenario()
async def test_one_who_races_every_datagram_and_passes_challenges_on_gets_no_link(net):
    a, b = await net.linked_hosts()
    heard = []

    def pass_on(batch):
        for datagram, source in batch:
            heard.append(datagram)
            thief.send(datagram, a.address if source == b.address else b.address)

    def race(datagram, source, to):
        if thief.address not in (source, to):
            for_whom = a if to == a.address else b
            for_whom.endpoint.demux.receive([(datagram, thief.address)])

    thief = net.world.boot().bind(None, pass_on)
    net.world.taps.append(
        lambda *sent: net.world.timers.call_at(trio.current_time() + 0.001, race, *sent)
    )
    for n in range(30):
        assert await a.call(b, n) == n
        await trio.sleep(0.5)
    assert (a.traffic.moves, b.traffic.moves) == (0, 0)
    assert {datagram[0] for datagram in heard} == {DatagramKind.PATH}


@scenario()
async def test_a_forwarded_path_is_not_left_for_an_address_that_the_peer_never_named(net):
    host = await net.host()
    a, b = await hidden_client(net, host), await net.client()
    hidden = a.endpoint.world.machine
    hole = net.drop(lambda sent: sent.to == b.address and sent.source[0] == hidden.ip)
    await b.call(host)
    b.contact = Contact(b.contact.id, (), via=Via.of(host.contact))
    await a.call(b)
    await net.quiet()

    def pass_on(batch):
        a.endpoint.demux.receive([(datagram, thief.address) for datagram, _ in batch])

    thief = net.world.boot().bind(None, pass_on)
    thief.send(hole[-1].data, b.address)
    await net.quiet()
    assert thief.address in {sent.to for sent in net.sent(DatagramKind.PATH, by=b)}
    assert b.traffic.moves == 0


@scenario()
async def test_a_forged_source_gets_no_reply_and_at_most_three_times_the_bytes(net):
    host, client = await net.host(), await net.client()
    await client.call(host)
    await net.quiet()
    (victim, heard), request = net.stranger(), net.drop(lambda s: s.source == client.address)
    with trio.move_on_after(0.01):
        await client.call(host, bytes(1000))
    net.crash(client)
    net.world.carry(request[0].data, victim.address, host.address)
    await net.quiet()
    assert [(datagram[0], len(datagram) <= 3 * 36) for datagram in heard] == [
        (DatagramKind.PATH, True)
    ]


@scenario()
async def test_a_client_turns_to_another_address_of_a_host_when_one_dies(net):
    machine = net.world.add_machine()
    first, second = (machine.ip, 7400), (machine.ip, 7401)
    host = await net.host(machine=machine, announce=map(format_address, [first, second]))
    client = await net.client()
    await client.call(host)

    def only_the_second(datagram, source, to):
        if to == second:
            host.endpoint.demux.receive([(datagram, source)])
        elif source == first:
            net.world.carry(datagram, second, to)
        return first in (source, to)

    net.world.taps.append(lambda *sent: net.world.timers.call_at(0, only_the_second, *sent))
    net.drop(lambda sent: first in (sent.source, sent.to))
    assert await client.call(host) == "hello"
    assert (client.traffic.handshakes, client.traffic.moves) == (1, 1)


@scenario()
async def test_a_slow_name_holds_up_no_address(net):
    a, b = await net.hosts()

    async def never(_):
        await trio.sleep_forever()

    net.world.look_up = never
    with within(2.2 * ROUND_TRIP):
        await a.rpc.call(Contact(b.contact.id, ("slow.example", *b.contact.addresses)), ECHO, 1)


@scenario()
async def test_what_is_announced_has_the_listening_port_and_is_never_a_wildcard(net):
    host = await net.host(announce=["a.example", "10.9.9.9:1"])
    assert host.contact.addresses == ("a.example:7400", "10.9.9.9:1")
    for address in "0.0.0.0", "[::]:7400", "a.example:0":
        with pytest.raises(BadInput, match="cannot announce"):
            await net.host(announce=[address])


@scenario(mtu=BASE_SIZE)
async def test_the_longest_handshake_is_forwarded_and_the_link_then_falls_quiet(net):
    host = await net.host()
    a, b = [await hidden_client(net, host, with_longest_chain(net)) for _ in range(2)]
    assert await a.call(b) == "hello"
    await net.quiet()
    assert a.endpoint.count_links(forwarded=True) == b.endpoint.count_links(forwarded=True) == 1


@scenario()
async def test_a_host_forwards_only_to_members_and_a_client_to_nobody(net):
    host = await net.host()
    a, b = [await hidden_client(net, host) for _ in range(2)]
    await send_sealed(a, host, DatagramKind.FORWARD, bytes(Id.of(b"nobody")) + b"junk")
    await net.quiet()
    assert (host.traffic.forwarded_for_others, host.traffic.malformed) == (0, 0)

    await send_sealed(host, b, DatagramKind.FORWARD, bytes(a.contact.id) + b"junk")
    await send_sealed(a, host, DatagramKind.FORWARDED, bytes(b.contact.id) + b"junk")
    await net.quiet()
    assert (b.traffic.malformed, b.traffic.forwarded_for_others) == (1, 0)
    assert (host.traffic.malformed, host.traffic.forwarded_received) == (1, 0)


@pytest.mark.parametrize(
    ("kind", "burst"),
    [(DatagramKind.PACKET, "FORWARD_BURST"), (DatagramKind.HELLO, "INTRODUCTION_BURST")],
)
@scenario()
async def test_forwarding_stops_at_a_tenants_share_and_goes_on_for_others(
    net, monkeypatch, kind, burst
):
    monkeypatch.setattr(tenants, burst, 50)
    host = await net.host()
    rogue, a, b = [await hidden_client(net, host) for _ in range(3)]
    for _ in range(200):
        await send_sealed(rogue, host, DatagramKind.FORWARD, bytes(b.contact.id) + bytes([kind]))
    await trio.sleep(ROUND_TRIP)
    assert (host.traffic.forwarded_for_others, host.traffic.throttled) == (50, 150)
    assert await a.call(b) == "hello"


@pytest.mark.parametrize("paid_for", [0, 1, 4])
@scenario()
async def test_a_punch_request_makes_a_peer_send_no_more_than_it_weighs(net, paid_for):
    host, rogue = await net.host(), await net.client()
    await rogue.call(host)
    await net.quiet()
    net.wire.clear()
    longest = [f"[fd00:1111:2222:3333:4444:5555:6666:777{n}]:65535" for n in range(4)]
    addresses = (*longest[:1], "127.0.0.1:53", "224.0.0.1:1", *longest[1:])
    request = PunchRequest(addresses, True, bytes(PADDING_PER_ADDRESS * paid_for))
    await send_sealed(rogue, host, DatagramKind.PATH, codec.encode(request))
    await net.quiet()
    asked, *sent = net.wire
    assert [format_address(each.to) for each in sent] == longest[: max(paid_for - 2, paid_for > 0)]
    assert sum(len(each.data) for each in sent) <= len(asked.data)


async def triangle(net):
    """Two hosts with links to a third, which is their witness for each other."""
    a, b, third = await net.hosts(3)

    async def find_witness(_):
        return third.contact

    for host in a, b:
        await host.call(third)
        host.endpoint.detours.find_witness = find_witness
    return a, b


@pytest.mark.parametrize("both_ways", [True, False])
@pytest.mark.parametrize("datagrams_before", [0, 1, 2, 3, 4, 5])
@scenario()
async def test_a_call_takes_a_detour_at_whatever_point_its_path_breaks(
    net, both_ways, datagrams_before
):
    a, b = await triangle(net)
    passed = []

    def is_lost(sent):
        if {sent.source, sent.to} != {a.address, b.address}:
            return False
        passed.append(sent)
        return len(passed) > datagrams_before and (both_ways or sent.source == a.address)

    net.drop(is_lost)
    with within(8):
        assert [await a.call(b, n) for n in range(3)] == b.ran == [0, 1, 2]
    await net.quiet()
    assert a.endpoint.count_links(forwarded=True) == 1
