"""A small network of bare endpoints, and the methods that each of them serves."""

import functools
import hashlib
import inspect
import math
from contextlib import contextmanager
from typing import Any, NamedTuple

import trio
import trio.testing

from ringway_overlay.access import CLIENT, HOST, MEMBER, Credentials, Network, Trust
from ringway_overlay.identity import Identity
from ringway_overlay.link.datagrams import DatagramKind
from ringway_overlay.packing import pack
from ringway_overlay.rpc import MAX_MESSAGE, Method, StreamMethod, open_endpoint
from ringway_overlay.tasks import open_background
from ringway_overlay.world.replay import simulate
from tests.seeds import shifted

ECHO = Method("echo", Any, Any, right=MEMBER, limit=MAX_MESSAGE)
HANG = Method("hang", Any, Any, right=MEMBER)
UPLOAD = StreamMethod("upload", str, right=MEMBER)
CUSTOM_CALL = Method("custom call", Any, Any, right=MEMBER)  # for a test's own handler
CUSTOM_STREAM = StreamMethod("custom stream", Any, right=MEMBER)

ROUND_TRIP = 0.05  # between the first peer of a scenario and any other


def founder(secret=bytes(32)):
    root = Identity(secret)
    return Credentials.of_root(Network(root.key, "test", "kademlia", {}), root)


def delegate(issuer, identity, rights, name="", expires=None):
    ticket = issuer.invite(identity.key, rights, name=name, expires=expires)
    return Credentials.redeem(ticket, identity)


class Peer:
    """An endpoint that notes what it was asked to do."""

    def __init__(self, endpoint, credentials):
        self.endpoint, self.credentials = endpoint, credentials
        self.rpc, self.contact, self.traffic = endpoint.rpc, endpoint.contact, endpoint.traffic
        self.address = endpoint.port.address
        self.ran = []
        self.uploaded = {}  # bytes so far, by the upload's label
        self.hanging, self.cancelled = trio.Event(), trio.Event()
        self.rpc.serve(ECHO, self._echo)
        self.rpc.serve(HANG, self._hang)
        self.rpc.serve_stream(UPLOAD, self._take_upload)

    async def call(self, other, request="hello", method=ECHO):
        return await self.rpc.call(other.contact, method, request)

    async def open(self, other, method=CUSTOM_STREAM, request=None):
        return await self.rpc.open_stream(other.contact, method, request)

    async def upload(self, other, data, label="", piece=16_000):
        """Stream data, and check the digest of what arrived."""
        with await self.open(other, UPLOAD, label) as stream:
            for start in range(0, len(data), piece):
                await stream.send(data[start : start + piece])
            stream.send_nowait(last=True)
            assert await stream.receive_bytes() == hashlib.sha256(data).digest()

    async def send_packet(self, other, content):
        """Seal anything at all, as a member that breaks the protocol could."""
        link = await self.endpoint.connect(other.contact)
        plaintext = content if isinstance(content, bytes) else pack([content])
        packet = link.connection._sealer.seal(plaintext, trio.current_time())
        self.endpoint.transmit(packet, link.path)

    def _echo(self, remote, request):
        self.ran.append(request)
        return request

    async def _hang(self, remote, request):
        self.ran.append(request)
        self.hanging.set()
        try:
            await trio.sleep_forever()
        finally:
            self.cancelled.set()

    async def _take_upload(self, stream, label):
        digest, self.uploaded[label] = hashlib.sha256(), 0
        try:
            while True:
                chunk = await stream.receive_bytes()
                digest.update(chunk)
                self.uploaded[label] += len(chunk)
        except trio.EndOfChannel:
            await stream.send(digest.digest())


class Sent(NamedTuple):
    data: bytes
    source: tuple
    to: tuple

    @property
    def kind(self):
        return self.data[0] if self.data else None


class Net:
    def __init__(self, world, nursery):
        self.world, self.nursery, self.conditions = world, nursery, world.conditions
        self.founder = founder()
        self.wire = []  # every datagram, lost or not
        self._scopes = {}
        world.taps.append(lambda *sent: self.wire.append(Sent(*sent)))

    def issue(self, *rights, issuer=None, **details):
        identity = Identity(self.world.random.randbytes(32))
        return delegate(issuer or self.founder, identity, rights, **details)

    async def host(self, credentials=None, machine=None, announce=()):
        return await self._start(credentials or self.issue(HOST), machine, "10.0.0.0", announce)

    async def hosts(self, count=2):
        return [await self.host() for _ in range(count)]

    async def linked_hosts(self):
        """Two hosts, whose link has carried a call and gone quiet."""
        a, b = await self.hosts()
        await a.call(b)
        await self.quiet()
        b.ran.clear()
        return a, b

    async def client(self, credentials=None):
        return await self._start(credentials or self.issue(CLIENT), None, None, ())

    def crash(self, peer):
        peer.endpoint.world.crash()
        self.stop(peer)

    def stop(self, peer):
        self._scopes[peer].cancel()

    async def restart(self, peer):
        self.crash(peer)
        return await self.host(peer.credentials, peer.endpoint.world.machine)

    def sent(self, kind=None, by=None):
        return [
            each
            for each in self.wire
            if kind in (None, each.kind) and (by is None or each.source == by.address)
        ]

    def drop(self, unwanted, limit=math.inf):
        """Lose the datagrams that fit, and return the list in which they are kept."""
        dropped = []

        def tap(*sent):
            if len(dropped) < limit and unwanted(Sent(*sent)):
                dropped.append(Sent(*sent))
                return True
            return False

        self.world.taps.append(tap)
        return dropped

    def stranger(self):
        """A bare port, and the list of what it hears."""
        heard = []
        port = self.world.boot().bind(None, lambda batch: heard.extend(d for d, _ in batch))
        return port, heard

    async def quiet(self):
        """Run until nothing at all is due."""
        while True:
            await trio.testing.wait_all_tasks_blocked()
            due = trio.lowlevel.current_statistics().seconds_to_next_deadline
            if due > 3600:
                return
            await trio.sleep(max(due, 0.001))

    async def hello_for(self, host):
        """A genuine HELLO, which never reached the host."""
        client = await self.client()
        hellos = self.drop(lambda sent: sent.source == client.address)
        with trio.move_on_after(0.01):
            await client.call(host)
        assert hellos[0].kind == DatagramKind.HELLO
        return hellos[0].data

    async def _start(self, credentials, machine, listen, announce):
        if machine is None:
            machine, turn = self.world.add_machine(), len(self._scopes)
            radius = 0.5214 * bool(turn)  # the distance that takes the mean latency
            machine.position = radius * math.cos(turn), radius * math.sin(turn)

        async def live(task_status):
            with trio.CancelScope() as scope:
                process = self.world.boot(machine)
                trust = Trust(credentials, process.wall_time)
                async with open_endpoint(process, trust, listen, announce) as endpoint:
                    peer = Peer(endpoint, credentials)
                    self._scopes[peer] = scope
                    task_status.started(peer)
                    await trio.sleep_forever()

        return await self.nursery.start(live)


def scenario(seed=1, **conditions):
    """Run `async def test(net, ...)` in a simulated world. One that hangs fails instead."""

    def decorate(test):
        @functools.wraps(test)
        def run(**fixtures):
            async def main(world):
                with trio.fail_after(7 * 86_400):
                    async with open_background() as nursery:
                        await test(Net(world, nursery), **fixtures)

            simulate(main, shifted(seed), **conditions)

        _, *rest = inspect.signature(test).parameters.values()
        run.__signature__ = inspect.Signature(rest)
        return run

    return decorate


@contextmanager
def within(seconds):
    """The block must end this soon, in virtual time."""
    began = trio.current_time()
    yield
    assert trio.current_time() - began <= seconds
