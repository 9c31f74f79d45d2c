"""What a PATH datagram says, and what one link remembers of the ways that it has tried. Pure."""

import math
from typing import Annotated, NamedTuple, TypeVar, cast

from msgspec import Meta

from ringway_overlay import codec
from ringway_overlay.codec import Message
from ringway_overlay.link.contact import Addresses, AddressText
from ringway_overlay.link.paths import NetworkPath
from ringway_overlay.world.address import Address

K = TypeVar("K")
V = TypeVar("V")

NONCE_SIZE = 12
FIRST_PUNCH_INTERVAL = 5.0  # between tries at punching a hole

_MAX_ENTRIES = 32
_ECHO_TIMEOUT = 10.0  # for an echo

Nonce = Annotated[bytes, Meta(min_length=NONCE_SIZE, max_length=NONCE_SIZE)]


class PathChallenge(Message, frozen=True, tag=0):
    """Its echo, by whichever way, proves that the way it was sent by leads to the peer."""

    nonce: Nonce
    to: AddressText  # where a host sent it, which is how its receiver looks from outside


class ChallengeEcho(Message, frozen=True, tag=1):
    nonce: Nonce


class PunchRequest(Message, frozen=True, tag=2):
    """Asks for a challenge to each of these addresses, and pays for them in padding."""

    addresses: Addresses
    is_answer: bool
    padding: bytes


PathProbe = PathChallenge | ChallengeEcho | PunchRequest


def read_probe(content: bytes) -> PathProbe:
    return codec.decode(content, cast(type[PathProbe], PathProbe))


class ValidatedPath(NamedTuple):
    path: NetworkPath
    round_trip: float


class PathValidation:
    """A link has these only once its way has been in question."""

    def __init__(self) -> None:
        self.former: NetworkPath | None = None
        self.contender: ValidatedPath | None = None  # it takes over, unless the present way answers
        self.punch_addresses: list[Address] = []
        self.is_dialling = False  # a host to go through
        self.punch_at, self.punch_interval = -math.inf, FIRST_PUNCH_INTERVAL
        self._challenges: dict[bytes, tuple[NetworkPath, float]] = {}
        self._rests: dict[NetworkPath, float] = {}

    def note_challenge(self, nonce: bytes, path: NetworkPath, now: float) -> None:
        awaited = self._challenges.items()
        self._challenges = {key: sent for key, sent in awaited if now < sent[1] + _ECHO_TIMEOUT}
        _remember(self._challenges, nonce, (path, now))

    def proof(self, nonce: bytes, now: float) -> ValidatedPath | None:
        path, sent = self._challenges.pop(nonce, (None, -math.inf))
        return ValidatedPath(path, now - sent) if path and now < sent + _ECHO_TIMEOUT else None

    def note_punch_request(self, addresses: list[Address]) -> None:
        """A way that was passed over may be one of these."""
        self.punch_addresses = addresses
        self._rests.clear()

    def rest(self, path: NetworkPath, until: float) -> None:
        """Datagrams that come by this way draw no challenge for a while."""
        _remember(self._rests, path, until)

    def is_resting(self, path: NetworkPath, now: float) -> bool:
        return now < self._rests.get(path, -math.inf)


def _remember(table: dict[K, V], key: K, value: V) -> None:
    table[key] = value
    if len(table) > _MAX_ENTRIES:
        del table[next(iter(table))]
