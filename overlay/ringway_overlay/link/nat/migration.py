"""Moving a link to another path, when a peer's address changes or a path stops working.

An authentic datagram from a new source proves nothing, since anyone who sees it can send a copy
ahead (RFC 9000, section 9.3). So a link moves only to a path that has carried a fresh challenge to
its peer, and only if the current path then carries none. The exception is a forwarded path, which
gives way at once to a validated address that the peer has named.
"""

import logging

import trio

from ringway_overlay import codec
from ringway_overlay.link.contact import Via
from ringway_overlay.link.datagrams import DatagramKind
from ringway_overlay.link.link import Link, LinkOwner
from ringway_overlay.link.nat.forwarding import Forwarder
from ringway_overlay.link.nat.path_validation import (
    NONCE_SIZE,
    ChallengeEcho,
    PathChallenge,
    PathProbe,
    PathValidation,
    ValidatedPath,
)
from ringway_overlay.link.paths import ForwardedPath, NetworkPath, describe, parse_valid
from ringway_overlay.world.address import is_numeric

_CURRENT_PATH_CHALLENGES = 3  # that the current path may leave unanswered before the link moves
_SPARE_PATH_HOLD_DOWN = 5.0  # seconds in which a working but unneeded path draws no challenge

_log = logging.getLogger("ringway")


class Migration:
    """Challenges paths, answers challenges, and decides when a link moves."""

    def __init__(self, owner: LinkOwner, forwarder: Forwarder, nursery: trio.Nursery) -> None:
        self._owner = owner
        self._auth = owner.auth
        self._forwarder = forwarder
        self._nursery = nursery

    def on_other_path(self, link: Link, source: NetworkPath) -> None:
        """An authentic datagram has come by another path than the link's."""
        validation, now = validation_of(link), trio.current_time()
        if not validation.is_held_down(source, now):
            validation.hold_down(source, now + link.timeout)
            self.challenge(link, source)

    def on_stall(self, link: Link) -> None:
        """Acknowledgements are long overdue: try each other path that might lead to the peer."""
        self.try_known_paths(link)
        if (link.remote.is_host and not link.is_forwarded) or not link.may_introduce():
            return
        validation, tries = validation_of(link), link.connection.recovery.timeouts
        vias = dict.fromkeys(filter(None, [link.via, link.remote.contact.via]))
        for forwarded in self._forwarder.forwarded_paths(link.remote.id, vias, tries):
            self.try_forwarded(link, forwarded)
        unlinked = [via for via in vias if self._forwarder.needs_link(via)]
        if unlinked and not validation.is_dialling:
            validation.is_dialling = True
            self._nursery.start_soon(self._try_through, link, unlinked[0])

    def on_challenge(self, link: Link, challenge: PathChallenge, source: NetworkPath) -> None:
        send_probe(link, ChallengeEcho(challenge.nonce), source)
        if source == link.path:
            link.path = source  # equal, but it may be pinned to another of our addresses
            if link.remote.is_host and challenge.to:
                self._auth.observed.note(challenge.to)
        else:
            send_probe(link, ChallengeEcho(challenge.nonce), link.path)  # it may be a racing copy

    def on_echo(self, link: Link, echo: ChallengeEcho) -> None:
        validation, now = validation_of(link), trio.current_time()
        if not (proof := validation.proof(echo.nonce, now)):
            return
        is_direct, contender = not isinstance(proof.path, ForwardedPath), validation.contender
        if proof.path == link.path:
            validation.contender = None
            if contender:
                validation.hold_down(contender.path, now + _SPARE_PATH_HOLD_DOWN)
        elif link.is_forwarded and _is_named(link, proof.path):
            self._move(link, proof)
        elif not contender or (is_direct and isinstance(contender.path, ForwardedPath)):
            validation.contender = proof
            self._contest(link, proof, _CURRENT_PATH_CHALLENGES)

    def try_known_paths(self, link: Link) -> None:
        for path in _known_paths(link):
            self.challenge(link, path)

    def try_forwarded(self, link: Link, path: ForwardedPath) -> None:
        if path != link.path:
            link.repeat_finish(path)  # the peer echoes nothing until its handshake is complete
            self.challenge(link, path)

    def challenge(self, link: Link, path: NetworkPath) -> None:
        nonce = self._owner.world.secret(NONCE_SIZE)
        validation_of(link).note_challenge(nonce, path, trio.current_time())
        send_probe(link, PathChallenge(nonce, self._auth.report_address(path)), path)

    def _contest(self, link: Link, contender: ValidatedPath, chances: int) -> None:
        if link.error or validation_of(link).contender is not contender:
            return
        if not chances:
            self._move(link, contender)
            return
        self.challenge(link, link.path)
        when = trio.current_time() + link.timeout
        self._owner.world.timers.call_at(when, self._contest, link, contender, chances - 1)

    def _move(self, link: Link, proof: ValidatedPath) -> None:
        """Move the link. Its validation starts afresh, and remembers only the path that it left."""
        link.validation = PathValidation()
        link.validation.former = link.path
        self._owner.traffic.moves += 1
        _log.info("the link to %s now goes to %s", link.remote.id.short, describe(proof.path))
        link.move(proof.path, proof.round_trip)

    async def _try_through(self, link: Link, via: Via) -> None:
        forwarded = await self._forwarder.open(via, link.remote.id)
        validation_of(link).is_dialling = False
        if forwarded and not link.error:
            self.challenge(link, forwarded)


def _known_paths(link: Link) -> list[NetworkPath]:
    """The link's former path, and the other addresses that its peer announces as a host."""
    paths: list[NetworkPath | None] = [link.validation.former if link.validation else None]
    if link.remote.is_host:
        announced = parse_valid(link.remote.contact.addresses)
        paths += (each for each in announced if is_numeric(each[0]))
    return [path for path in dict.fromkeys(paths) if path and path != link.path]


def _is_named(link: Link, path: NetworkPath) -> bool:
    """Whether the peer named this IP address. Some NATs give each destination another port."""
    named = [*validation_of(link).punch_addresses, *_known_paths(link)]
    ips = {each[0] for each in named if not isinstance(each, ForwardedPath)}
    return not isinstance(path, ForwardedPath) and path[0] in ips


def validation_of(link: Link) -> PathValidation:
    link.validation = link.validation or PathValidation()
    return link.validation


def send_probe(link: Link, probe: PathProbe, path: NetworkPath) -> None:
    link.send_sealed(DatagramKind.PATH, codec.encode(probe), path)
