"""Moving a link to another way, when a peer's address changes or a path stops working.

An authentic datagram from a new source proves nothing, since anyone who sees it can send a copy
ahead. So a link moves only to a way that has carried a fresh challenge to its peer, and only if the
present way then carries none. But an address that the peer has named replaces a detour at once.
"""

import logging

import trio

from ringway_overlay import codec
from ringway_overlay.link.contact import Via
from ringway_overlay.link.datagrams import Kind
from ringway_overlay.link.forwarding import Forwarding
from ringway_overlay.link.greeting import Greeter
from ringway_overlay.link.link import Link, Owner
from ringway_overlay.link.trials import NONCE_SIZE, Challenge, Echo, Probe, Proof, Trials
from ringway_overlay.link.ways import Detour, Way, describe, readable
from ringway_overlay.world import format_address
from ringway_overlay.world.address import is_numeric

_CHANCES = 3  # that the present way has to answer
_REST = 5.0  # for a way that works, but is not needed

_log = logging.getLogger("ringway")


class Roaming:
    def __init__(
        self, owner: Owner, greeter: Greeter, forwarding: Forwarding, nursery: trio.Nursery
    ) -> None:
        self._owner = owner
        self._greeter = greeter
        self._forwarding = forwarding
        self._nursery = nursery

    def on_stray(self, link: Link, source: Way) -> None:
        """An authentic datagram has come by another way than the link's."""
        trials, now = trials_of(link), trio.current_time()
        if not trials.is_resting(source, now):
            trials.rest(source, now + link.patience)
            self.challenge(link, source)

    def on_stall(self, link: Link) -> None:
        """Acknowledgements are long overdue: try each other way that might lead to the peer."""
        self.try_known_ways(link)
        if (link.remote.is_host and not link.is_forwarded) or not link.may_introduce():
            return
        trials, tries = trials_of(link), link.connection.recovery.timeouts
        vias = dict.fromkeys(filter(None, [link.via, link.remote.contact.via]))
        for detour in self._forwarding.detours(link.remote.id, vias, tries):
            if detour != link.address:
                self.challenge(link, detour)
        unlinked = [via for via in vias if self._forwarding.needs_link(via)]
        if unlinked and not trials.is_dialling:
            trials.is_dialling = True
            self._nursery.start_soon(self._try_through, link, unlinked[0])

    def on_challenge(self, link: Link, challenge: Challenge, source: Way) -> None:
        send_probe(link, Echo(challenge.nonce), source)
        if source == link.address:
            link.address = source  # equal, but it may be `Pinned` to another of our addresses
            if link.remote.is_host and challenge.to:
                self._greeter.outside.note(challenge.to)
        else:
            send_probe(link, Echo(challenge.nonce), link.address)  # this may be a racing copy

    def on_echo(self, link: Link, echo: Echo) -> None:
        trials, now = trials_of(link), trio.current_time()
        if not (proof := trials.proof(echo.nonce, now)):
            return
        is_direct, contender = not isinstance(proof.way, Detour), trials.contender
        if proof.way == link.address:
            trials.contender = None
            if contender:
                trials.rest(contender.way, now + _REST)
        elif link.is_forwarded and _is_named(link, proof.way):
            self._move(link, proof)
        elif not contender or (is_direct and isinstance(contender.way, Detour)):
            trials.contender = proof
            self._contest(link, proof, _CHANCES)

    def try_known_ways(self, link: Link) -> None:
        for way in _known_ways(link):
            self.challenge(link, way)

    def challenge(self, link: Link, way: Way) -> None:
        nonce = self._owner.world.secret(NONCE_SIZE)
        trials_of(link).note_challenge(nonce, way, trio.current_time())
        to = "" if isinstance(way, Detour) or not self._greeter.addresses else format_address(way)
        send_probe(link, Challenge(nonce, to), way)

    def _contest(self, link: Link, contender: Proof, chances: int) -> None:
        if link.error or trials_of(link).contender is not contender:
            return
        if not chances:
            self._move(link, contender)
            return
        self.challenge(link, link.address)
        when = trio.current_time() + link.patience
        self._owner.world.timers.call_at(when, self._contest, link, contender, chances - 1)

    def _move(self, link: Link, proof: Proof) -> None:
        """The trials start afresh, but for the way that is left."""
        link.trials = Trials()
        link.trials.former = link.address
        self._owner.traffic.moves += 1
        _log.info("the link to %s now goes to %s", link.remote.id.short, describe(proof.way))
        link.move(proof.way, proof.round_trip)

    async def _try_through(self, link: Link, via: Via) -> None:
        detour = await self._forwarding.open(via, link.remote.id)
        trials_of(link).is_dialling = False
        if detour and not link.error:
            self.challenge(link, detour)


def _known_ways(link: Link) -> list[Way]:
    """The one that it had before, and the others that a host announces."""
    ways: list[Way | None] = [link.trials.former if link.trials else None]
    if link.remote.is_host:
        ways += (each for each in readable(link.remote.contact.addresses) if is_numeric(each[0]))
    return [way for way in dict.fromkeys(ways) if way and way != link.address]


def _is_named(link: Link, way: Way) -> bool:
    """The port may differ, as some NATs give each destination another."""
    named = [*trials_of(link).invited_to, *_known_ways(link)]
    ips = {each[0] for each in named if not isinstance(each, Detour)}
    return not isinstance(way, Detour) and way[0] in ips


def trials_of(link: Link) -> Trials:
    link.trials = link.trials or Trials()
    return link.trials


def send_probe(link: Link, probe: Probe, way: Way) -> None:
    link.send_sealed(Kind.PATH, codec.encode(probe), way)
