"""Ports that dial a host over and over, far more cheaply than an endpoint for each dial could."""

from typing import NoReturn

import trio

from ringway.store.protocol import GET
from ringway_overlay import codec
from ringway_overlay.access import Trust
from ringway_overlay.link import aead, cipher, noise
from ringway_overlay.link.connection import SILENCE_LIMIT
from ringway_overlay.link.datagrams import (
    BODY,
    HELLO_SIZE,
    LINK_ID_SIZE,
    MAC_SIZE,
    Kind,
    Pieces,
    in_pieces,
    mac,
)
from ringway_overlay.link.frames import Data, Packet
from ringway_overlay.link.greeting import Greeter, Greeting
from ringway_overlay.link.switchboard import Datagrams
from ringway_overlay.packing import pack
from ringway_overlay.world import parse_address
from ringway_overlay.world.simulated import Machine, SimulatedProcess
from ringway_tools.lab.flood.rogue import Rogue, framed

_PADDING = bytes(HELLO_SIZE - BODY - aead.KEY_SIZE - 2 * MAC_SIZE)
_OPENING = pack(Packet([Data(0, 0, framed(GET.name.encode()))]))


class _Unvarying(SimulatedProcess):
    """All its handshakes begin with the same message, so none is made until the host answers."""

    def secret(self, size: int) -> bytes:
        return bytes(range(size))


class Quitter:
    """It proves its address with each cookie, and answers no WELCOME."""

    def __init__(self, rogue: Rogue, machine: Machine) -> None:
        self._rogue = rogue
        self._process = _Unvarying(rogue.world, machine)
        self.port = self._process.bind(None, self._receive)
        self._host = parse_address(rogue.host.addresses[0])
        self._message = noise.KeyPair(self._process.secret(aead.KEY_SIZE)).public + _PADDING
        self._awaiting: set[bytes] = set()

    def knock(self) -> None:
        self._awaiting.add(link_id := self._process.random.randbytes(LINK_ID_SIZE))
        self._hello(link_id, bytes(MAC_SIZE))

    def _hello(self, link_id: bytes, cookie: bytes) -> None:
        hello = bytes([Kind.HELLO]) + link_id + cookie + self._message
        self.port.send(hello + mac(self._rogue.network_key, b"hello", hello), self._host)

    def _receive(self, batch: Datagrams) -> None:
        for datagram, _ in batch:
            if datagram[0] == Kind.WELCOME:
                self._on_welcome(datagram)
            elif datagram[0] == Kind.COOKIE and (link_id := datagram[1:BODY]) in self._awaiting:
                self._awaiting.remove(link_id)
                self._hello(link_id, datagram[BODY:])

    def _on_welcome(self, datagram: bytes) -> None:
        pass


class Squatter(Quitter):
    """It answers each WELCOME with a new key, and opens a stream that it never ends."""

    def __init__(self, rogue: Rogue, machine: Machine) -> None:
        super().__init__(rogue, machine)
        self._links: list[cipher.Sealer] = []

    async def keep_alive(self) -> NoReturn:
        while True:
            await trio.sleep(SILENCE_LIMIT / 3)
            for link in self._links:
                self._open_stream(link)

    def _on_welcome(self, datagram: bytes) -> None:
        link_id, welcome = datagram[1:BODY], Pieces().add(datagram)
        assert welcome, "a swarm's host has a short chain"
        trust = Trust(self._rogue.new_key(), self._process.wall_time)
        greeter = Greeter(self._process, trust, in_use=lambda _: False)
        handshake = greeter.handshake(initiator=True, initiator_id=link_id)
        handshake.write(_PADDING)
        handshake, payload = handshake.read(welcome)
        theirs = codec.decode(payload, Greeting).link_id
        for piece in in_pieces(Kind.FINISH, theirs, handshake.write(greeter.greet(link_id))):
            self.port.send(piece, self._host)
        self._links.append(link := cipher.Sealer(handshake.split()[0], theirs, trio.current_time()))
        self._open_stream(link)

    def _open_stream(self, link: cipher.Sealer) -> None:
        self.port.send(link.seal(_OPENING, trio.current_time()), self._host)
