"""The initiator's side of handshakes.

Finding the ways to try for a contact: some are known at once, and the rest take a while.

A dial tries each as soon as it is found, so that a slow name holds up no address.
"""

import functools
import itertools
import math
from collections.abc import Awaitable, Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field

import trio

from ringway_overlay import codec
from ringway_overlay.errors import Denied, Error, Malformed, afresh
from ringway_overlay.identity import Id
from ringway_overlay.limits.errors import Busy
from ringway_overlay.link.authorization import refusal_of
from ringway_overlay.link.contact import Contact, Via
from ringway_overlay.link.datagrams import (
    BODY,
    HELLO_SIZE,
    MAC_SIZE,
    NO_COOKIE,
    DatagramKind,
    Reassembler,
    fragment,
    mac,
)
from ringway_overlay.link.errors import Unreachable
from ringway_overlay.link.handshake import noise
from ringway_overlay.link.handshake.payload import Authenticator, HandshakePayload, HandshakeResult
from ringway_overlay.link.link import Link, LinkOwner, OnOverdue
from ringway_overlay.link.nat.forwarding import Forwarder
from ringway_overlay.link.paths import (
    ForwardedPath,
    NetworkPath,
    describe,
    overhead_of,
    parse_valid,
)
from ringway_overlay.link.transport import aead
from ringway_overlay.link.transport.connection import SILENCE_LIMIT
from ringway_overlay.link.transport.recovery import RoundTrip
from ringway_overlay.tasks import Signal, open_background
from ringway_overlay.world import Address, World
from ringway_overlay.world.address import is_numeric

OnPathsFound = Callable[[Iterable[NetworkPath]], None]
PathSearch = Callable[[OnPathsFound], Awaitable[None]]

_SEARCH_INTERVAL = 1.0


def by_address(world: World, addresses: Sequence[str]) -> tuple[list[Address], list[PathSearch]]:
    async def resolve(name: Address, found: OnPathsFound) -> None:
        found(await world.resolve(name))

    given = list(parse_valid(addresses))
    numeric = [each for each in given if is_numeric(each[0])]
    return numeric, [functools.partial(resolve, each) for each in given if each not in numeric]


def by_forwarding(forwarder: Forwarder, client: Contact, timeout: float) -> list[PathSearch]:
    """Where there is no NAT, its address answers before a host is troubled."""

    async def through_its_host(via: Via, peer: Id, found: OnPathsFound) -> None:
        await trio.sleep(timeout if client.addresses else 0)
        while True:  # that host may restart
            found(filter(None, [await forwarder.open(via, peer)]))
            await trio.sleep(_SEARCH_INTERVAL)

    if not client.via:
        return []
    return [
        functools.partial(through_its_host, client.via, client.id),
        functools.partial(_through_others, forwarder, client.id, timeout),
    ]


def around_our_nat(
    world: World, forwarder: Forwarder, host: Contact, nat_ips: Collection[str], timeout: float
) -> list[PathSearch]:
    """A NAT with no hairpinning hides a host from those who stand behind it too.

    Another host can introduce them, and punching then finds their inside addresses.
    """

    async def search(address: Address, found: OnPathsFound) -> None:
        if any(ip in nat_ips for ip, _ in await world.resolve(address)):
            await _through_others(forwarder, host.id, timeout, found)

    given = parse_valid(host.addresses if nat_ips else ())
    likely = (each for each in given if each[0] in nat_ips or not is_numeric(each[0]))
    return [functools.partial(search, each) for each in likely]


async def _through_others(
    forwarder: Forwarder, peer: Id, timeout: float, found: OnPathsFound
) -> None:
    await trio.sleep(3 * timeout)
    for tries in itertools.count(2):
        found(forwarder.forwarded_paths(peer, (), tries))
        await trio.sleep(_SEARCH_INTERVAL)


_PADDING = bytes(HELLO_SIZE - BODY - aead.KEY_SIZE - 2 * MAC_SIZE)
_INITIAL_ROUND_TRIP = 0.1  # of a round trip, before any handshake has measured one
_MAX_SOURCES = 8
_MAX_RESPONSES = 48  # cookies and WELCOMEs that one dial acts on, since each costs more than itself
_BUSY_WINDOW = 3.0
_MAX_PATHS = 32  # ways, for one caller

_Target = Id | str  # a peer's id or, where any host will do, an address


@dataclass(eq=False)
class _Dial:
    target: _Target
    link_id: bytes
    handshake: noise.Handshake
    message: bytes
    began: float
    cookies: dict[NetworkPath, bytes] = field(
        default_factory=dict
    )  # for each that is still worth trying
    first_tried: dict[NetworkPath, float] = field(default_factory=dict)
    searches: int = 0  # that may yet find more
    is_found: bool = False  # so no other way would end differently
    setback: Unreachable | None = None
    tries: int = 0
    answers: int = 0
    put_off: float = -math.inf  # when our cookie was last sent back, which means "wait"
    pieces: dict[NetworkPath, Reassembler] = field(default_factory=dict)
    waiters: dict[object, OnOverdue | None] = field(default_factory=dict)
    outcome: Link | Error | None = None
    done: Signal = field(default_factory=Signal)

    def failure(self, now: float) -> Error:
        """What its callers are told once its time is up."""
        direct = [describe(path) for path in self.cookies if not isinstance(path, ForwardedPath)]
        tried = ", ".join(direct) or str(self.target)
        if now < self.put_off + _BUSY_WINDOW:
            return Busy(f"the peer at {tried} is busy with other handshakes")
        if self.setback and not direct:
            return self.setback
        return Unreachable(f"no answer from {tried}")


class Dialer:
    """Callers who want the same peer share one handshake, which ends when none is waiting."""

    def __init__(
        self,
        owner: LinkOwner,
        authenticator: Authenticator,
        establish: Callable[[HandshakeResult], Link],
    ) -> None:
        self.round_trip = RoundTrip(_INITIAL_ROUND_TRIP)  # over all peers: the guess for a new one
        self._owner = owner
        self._authenticator = authenticator
        self._establish = establish
        self._by_target: dict[_Target, _Dial] = {}
        self._by_link_id: dict[bytes, _Dial] = {}

    def __contains__(self, link_id: bytes) -> bool:
        return link_id in self._by_link_id

    async def dial(
        self,
        target: _Target,
        named: Sequence[str],
        forwarded_paths: Sequence[PathSearch],
        on_overdue: OnOverdue | None,
    ) -> Link:
        """Try all of a peer's addresses at once, and each other way as soon as it is found."""
        dial, ours = self._by_target.get(target) or self._start(target), set[NetworkPath]()

        def found(paths: Iterable[NetworkPath]) -> None:
            for path in paths:
                if path not in ours and len(ours) < _MAX_PATHS:
                    ours.add(path)
                    self._add(dial, path)

        async def run(search: PathSearch) -> None:
            try:
                await search(found)
            finally:
                dial.searches -= 1
            self._end_if_hopeless(dial, named)

        numeric, by_name = by_address(self._owner.world, named)
        dial.searches += len(by_name) + len(forwarded_paths)
        found(numeric)
        self._end_if_hopeless(dial, named)
        dial.waiters[waiter := object()] = on_overdue
        try:
            async with open_background() as nursery:
                for search in (*by_name, *forwarded_paths):
                    nursery.start_soon(run, search)
                if on_overdue and dial.tries > 1:
                    on_overdue()
                while dial.outcome is None:
                    await dial.done.wait()
        finally:
            del dial.waiters[waiter]
            if not dial.waiters:
                self._finish(dial, Unreachable("nobody is waiting"))
        if isinstance(dial.outcome, Error):
            raise afresh(dial.outcome)
        return dial.outcome

    def settle(self, peer: Id, outcome: Link | Error) -> None:
        """End any dial to a peer that has meanwhile reached us, or is known to be gone."""
        if dial := self._by_target.get(peer):
            self._finish(dial, outcome)

    def give_up_all(self, error: Error) -> None:
        for dial in list(self._by_target.values()):
            self._finish(dial, error)

    def on_cookie(self, datagram: bytes, source: NetworkPath) -> None:
        dial, cookie = self._by_link_id.get(datagram[1:BODY]), datagram[BODY:]
        if len(cookie) != MAC_SIZE:
            raise Malformed("a cookie has the wrong size")
        if not dial:
            return
        # A machine with several addresses may answer from another than the one that we dialled.
        for path in [source] if source in dial.cookies else dial.cookies:
            if dial.cookies[path] == cookie:
                dial.put_off = trio.current_time()
            elif dial.answers < _MAX_RESPONSES:
                dial.answers += 1
                dial.cookies[path] = cookie
                self._hello(dial, path)

    def on_welcome(self, datagram: bytes, source: NetworkPath) -> None:
        dial = self._by_link_id.get(datagram[1:BODY])
        if not dial or (source not in dial.pieces and len(dial.pieces) >= _MAX_SOURCES):
            return
        message = dial.pieces.setdefault(source, Reassembler()).add(datagram)
        if message is None or dial.answers >= _MAX_RESPONSES:
            return
        dial.answers += 1
        handshake, plaintext = dial.handshake.read(message)
        try:
            self._finish(dial, self._conclude(dial, handshake, plaintext, source))
        except Unreachable as error:
            dial.cookies.pop(source, None)
            dial.setback = error
            self._end_if_hopeless(dial, ())

    def _start(self, target: _Target) -> _Dial:
        link_id = self._authenticator.new_link_id()
        handshake = self._authenticator.handshake(initiator=True, initiator_id=link_id)
        dial = _Dial(target, link_id, handshake, handshake.write(_PADDING), trio.current_time())
        self._by_target[target] = self._by_link_id[link_id] = dial
        self._try(dial)
        return dial

    def _add(self, dial: _Dial, path: NetworkPath) -> None:
        if dial.outcome is None and path not in dial.cookies:
            dial.cookies[path], dial.first_tried[path] = NO_COOKIE, trio.current_time()
            self._hello(dial, path)

    def _end_if_hopeless(self, dial: _Dial, named: Sequence[str]) -> None:
        if dial.is_found or not (dial.cookies or dial.searches):
            self._finish(dial, dial.setback or Unreachable(f"cannot resolve {', '.join(named)}"))

    def _try(self, dial: _Dial) -> None:
        if dial.outcome is not None:
            return
        now = trio.current_time()
        if now >= dial.began + SILENCE_LIMIT:
            self._finish(dial, dial.failure(now))
            return
        for path in dial.cookies:
            self._hello(dial, path)
        self._owner.world.timers.call_at(now + self.round_trip.timeout(dial.tries), self._try, dial)
        dial.tries += 1
        for on_overdue in list(dial.waiters.values()):
            if on_overdue:
                on_overdue()

    def _hello(self, dial: _Dial, to: NetworkPath) -> None:
        hello = bytes([DatagramKind.HELLO]) + dial.link_id + dial.cookies[to] + dial.message
        self._owner.transmit(hello + mac(self._authenticator.network_key, b"hello", hello), to)

    def _conclude(
        self, dial: _Dial, handshake: noise.Handshake, plaintext: bytes, source: NetworkPath
    ) -> Link:
        payload = codec.decode(plaintext, HandshakePayload)
        where = describe(source)
        try:
            remote = self._authenticator.identify(payload, handshake.remote_static, source)
            if isinstance(dial.target, Id) and remote.id != dial.target:
                raise Unreachable(f"another peer than {dial.target.short} is now at {where}")
            dial.is_found = remote.id == dial.target
            version = self._authenticator.accept(payload, remote)
        except Denied as error:
            raise refusal_of(f"at {where}", error) from None
        is_another_host = remote.is_host and remote.id != self._authenticator.id
        if not (isinstance(dial.target, Id) or is_another_host):
            raise Unreachable(f"no other host is at {where}")
        elapsed = trio.current_time() - dial.first_tried.get(source, dial.began)
        if remote.is_host and payload.seen:
            self._authenticator.observed.note(payload.seen)
        message = handshake.write(self._authenticator.make_payload(dial.link_id))
        link = self._establish(
            HandshakeResult(
                remote=remote,
                path=source,
                initiator=True,
                version=version,
                keys=handshake.split(),
                local_id=dial.link_id,
                remote_id=payload.link_id,
                reset_token=payload.reset_token,
                round_trip=min(elapsed, self.round_trip.timeout()),
            )
        )
        link.finish_handshake(
            fragment(DatagramKind.FINISH, payload.link_id, message, overhead_of(source))
        )
        if not isinstance(source, ForwardedPath):
            self._learn_from(dial, link, elapsed)
        return link

    def _learn_from(self, dial: _Dial, link: Link, elapsed: float) -> None:
        """A WELCOME does not say which HELLO it answers, so after two, the link's measure is used.

        If the wait for a lost HELLO counted, each loss would lengthen the next wait (Karn's rule).
        """

        def take_links_measure() -> None:
            if (measured := link.connection.recovery.round_trip.minimum) < math.inf:
                self.round_trip.add(measured)

        if dial.tries == 1:
            self.round_trip.add(elapsed)
        else:
            self._owner.world.timers.call_at(trio.current_time() + 2 * elapsed, take_links_measure)

    def _finish(self, dial: _Dial, outcome: Link | Error) -> None:
        if dial.outcome is None:
            dial.outcome = outcome
            del self._by_target[dial.target], self._by_link_id[dial.link_id]
            dial.done.notify()
