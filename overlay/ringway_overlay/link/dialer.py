"""The initiator's side of handshakes."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

import trio

from ringway_overlay import codec
from ringway_overlay.errors import Denied, Error, Malformed, afresh
from ringway_overlay.identity import Id
from ringway_overlay.link import aead, noise
from ringway_overlay.link.connection import SILENCE_LIMIT
from ringway_overlay.link.datagrams import (
    BODY,
    HELLO_SIZE,
    MAC_SIZE,
    NO_COOKIE,
    Kind,
    Pieces,
    in_pieces,
    mac,
)
from ringway_overlay.link.failures import Busy, Unreachable
from ringway_overlay.link.greeting import Agreement, Greeter, Greeting
from ringway_overlay.link.link import Link, OnOverdue, Owner
from ringway_overlay.link.recovery import RoundTrip
from ringway_overlay.link.searching import Search, by_address
from ringway_overlay.link.vetting import refusal_of
from ringway_overlay.link.ways import Detour, Way, describe, overhead_of
from ringway_overlay.world import Signal, open_background

_PADDING = bytes(HELLO_SIZE - BODY - aead.KEY_SIZE - 2 * MAC_SIZE)
_FIRST_GUESS = 0.1  # of a round trip, before any handshake has measured one
_MAX_SOURCES = 8
_MAX_ANSWERS = 48  # cookies and WELCOMEs that one dial acts on, since each costs more than itself
_LATELY = 3.0
_MAX_FOUND = 32  # ways, for one caller

_Target = Id | str  # a peer's id or, where any host will do, an address


@dataclass(eq=False)
class _Dial:
    target: _Target
    link_id: bytes
    handshake: noise.Handshake
    message: bytes
    began: float
    cookies: dict[Way, bytes] = field(default_factory=dict)  # for each that is still worth trying
    first_tried: dict[Way, float] = field(default_factory=dict)
    searches: int = 0  # that may yet find more
    is_found: bool = False  # so no other way would end differently
    setback: Unreachable | None = None
    tries: int = 0
    answers: int = 0
    put_off: float = -math.inf  # when our cookie was last sent back, which means "wait"
    pieces: dict[Way, Pieces] = field(default_factory=dict)
    waiters: dict[object, OnOverdue | None] = field(default_factory=dict)
    outcome: Link | Error | None = None
    done: Signal = field(default_factory=Signal)

    def failure(self, now: float) -> Error:
        """What its callers are told once its time is up."""
        direct = [describe(way) for way in self.cookies if not isinstance(way, Detour)]
        tried = ", ".join(direct) or str(self.target)
        if now < self.put_off + _LATELY:
            return Busy(f"the peer at {tried} is busy with other handshakes")
        if self.setback and not direct:
            return self.setback
        return Unreachable(f"no answer from {tried}")


class Dialer:
    """Callers who want the same peer share one handshake, which ends when none is waiting."""

    def __init__(
        self, owner: Owner, greeter: Greeter, establish: Callable[[Agreement], Link]
    ) -> None:
        self.round_trip = RoundTrip(_FIRST_GUESS)  # over all peers: the guess for a new one
        self._owner = owner
        self._greeter = greeter
        self._establish = establish
        self._by_target: dict[_Target, _Dial] = {}
        self._by_link_id: dict[bytes, _Dial] = {}

    def __contains__(self, link_id: bytes) -> bool:
        return link_id in self._by_link_id

    async def dial(
        self,
        target: _Target,
        named: Sequence[str],
        detours: Sequence[Search],
        on_overdue: OnOverdue | None,
    ) -> Link:
        """Try all of a peer's addresses at once, and each other way as soon as it is found."""
        dial, ours = self._by_target.get(target) or self._start(target), set[Way]()

        def found(ways: Iterable[Way]) -> None:
            for way in ways:
                if way not in ours and len(ours) < _MAX_FOUND:
                    ours.add(way)
                    self._add(dial, way)

        async def run(search: Search) -> None:
            try:
                await search(found)
            finally:
                dial.searches -= 1
            self._end_if_hopeless(dial, named)

        numeric, by_name = by_address(self._owner.world, named)
        dial.searches += len(by_name) + len(detours)
        found(numeric)
        self._end_if_hopeless(dial, named)
        dial.waiters[waiter := object()] = on_overdue
        try:
            async with open_background() as nursery:
                for search in (*by_name, *detours):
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

    def on_cookie(self, datagram: bytes, source: Way) -> None:
        dial, cookie = self._by_link_id.get(datagram[1:BODY]), datagram[BODY:]
        if len(cookie) != MAC_SIZE:
            raise Malformed("a cookie has the wrong size")
        if not dial:
            return
        # A machine with several addresses may answer from another than the one that we dialled.
        for way in [source] if source in dial.cookies else dial.cookies:
            if dial.cookies[way] == cookie:
                dial.put_off = trio.current_time()
            elif dial.answers < _MAX_ANSWERS:
                dial.answers += 1
                dial.cookies[way] = cookie
                self._hello(dial, way)

    def on_welcome(self, datagram: bytes, source: Way) -> None:
        dial = self._by_link_id.get(datagram[1:BODY])
        if not dial or (source not in dial.pieces and len(dial.pieces) >= _MAX_SOURCES):
            return
        message = dial.pieces.setdefault(source, Pieces()).add(datagram)
        if message is None or dial.answers >= _MAX_ANSWERS:
            return
        dial.answers += 1
        handshake, payload = dial.handshake.read(message)
        try:
            self._finish(dial, self._conclude(dial, handshake, payload, source))
        except Unreachable as error:
            dial.cookies.pop(source, None)
            dial.setback = error
            self._end_if_hopeless(dial, ())

    def _start(self, target: _Target) -> _Dial:
        link_id = self._greeter.new_link_id()
        handshake = self._greeter.handshake(initiator=True, initiator_id=link_id)
        dial = _Dial(target, link_id, handshake, handshake.write(_PADDING), trio.current_time())
        self._by_target[target] = self._by_link_id[link_id] = dial
        self._try(dial)
        return dial

    def _add(self, dial: _Dial, way: Way) -> None:
        if dial.outcome is None and way not in dial.cookies:
            dial.cookies[way], dial.first_tried[way] = NO_COOKIE, trio.current_time()
            self._hello(dial, way)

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
        for way in dial.cookies:
            self._hello(dial, way)
        self._owner.world.timers.call_at(now + self.round_trip.timeout(dial.tries), self._try, dial)
        dial.tries += 1
        for on_overdue in list(dial.waiters.values()):
            if on_overdue:
                on_overdue()

    def _hello(self, dial: _Dial, to: Way) -> None:
        hello = bytes([Kind.HELLO]) + dial.link_id + dial.cookies[to] + dial.message
        self._owner.transmit(hello + mac(self._greeter.network_key, b"hello", hello), to)

    def _conclude(
        self, dial: _Dial, handshake: noise.Handshake, payload: bytes, source: Way
    ) -> Link:
        greeting = codec.decode(payload, Greeting)
        where = describe(source)
        try:
            remote = self._greeter.identify(greeting, handshake.remote_static, source)
            if isinstance(dial.target, Id) and remote.id != dial.target:
                raise Unreachable(f"another peer than {dial.target.short} is now at {where}")
            dial.is_found = remote.id == dial.target
            version = self._greeter.accept(greeting, remote)
        except Denied as error:
            raise refusal_of(f"at {where}", error) from None
        is_another_host = remote.is_host and remote.id != self._greeter.id
        if not (isinstance(dial.target, Id) or is_another_host):
            raise Unreachable(f"no other host is at {where}")
        elapsed = trio.current_time() - dial.first_tried.get(source, dial.began)
        if remote.is_host and greeting.seen:
            self._greeter.outside.note(greeting.seen)
        message = handshake.write(self._greeter.greet(dial.link_id))
        link = self._establish(
            Agreement(
                remote=remote,
                address=source,
                initiator=True,
                version=version,
                keys=handshake.split(),
                local_id=dial.link_id,
                remote_id=greeting.link_id,
                reset_token=greeting.reset_token,
                round_trip=min(elapsed, self.round_trip.timeout()),
            )
        )
        link.finish_handshake(
            in_pieces(Kind.FINISH, greeting.link_id, message, overhead_of(source))
        )
        if not isinstance(source, Detour):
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
