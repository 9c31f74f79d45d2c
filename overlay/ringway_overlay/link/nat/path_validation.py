"""What a PATH datagram says, and what one link remembers of the paths that it has tried. Pure."""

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
FIRST_PUNCH_INTERVAL = 5.0  # seconds until the second try at punching a hole

_MAX_ENTRIES = 32  # challenges, and held-down paths, that one link remembers
_ECHO_TIMEOUT = 10.0  # seconds after which a challenge's echo proves nothing

Nonce = Annotated[bytes, Meta(min_length=NONCE_SIZE, max_length=NONCE_SIZE)]


class PathChallenge(Message, frozen=True, tag=0):
    """Its echo, on whichever path, proves that the challenged path leads to the peer."""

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
    """A link's search for a better path. A link has one only once its path is in doubt."""

    def __init__(self) -> None:
        self.former: NetworkPath | None = None
        # The path that takes over, unless the current path answers.
        self.contender: ValidatedPath | None = None
        self.punch_addresses: list[Address] = []
        self.is_dialling = False  # a link to a forwarding host is being made
        self.punch_at, self.punch_interval = -math.inf, FIRST_PUNCH_INTERVAL
        self._challenges: dict[bytes, tuple[NetworkPath, float]] = {}
        self._held_down: dict[NetworkPath, float] = {}

    def note_challenge(self, nonce: bytes, path: NetworkPath, now: float) -> None:
        awaited = self._challenges.items()
        self._challenges = {key: sent for key, sent in awaited if now < sent[1] + _ECHO_TIMEOUT}
        _remember(self._challenges, nonce, (path, now))

    def proof(self, nonce: bytes, now: float) -> ValidatedPath | None:
        path, sent = self._challenges.pop(nonce, (None, -math.inf))
        return ValidatedPath(path, now - sent) if path and now < sent + _ECHO_TIMEOUT else None

    def note_punch_request(self, addresses: list[Address]) -> None:
        """Lift every hold-down, since a path that was passed over may be one of these."""
        self.punch_addresses = addresses
        self._held_down.clear()

    def hold_down(self, path: NetworkPath, until: float) -> None:
        """Datagrams that come by this path draw no challenge for a while."""
        _remember(self._held_down, path, until)

    def is_held_down(self, path: NetworkPath, now: float) -> bool:
        return now < self._held_down.get(path, -math.inf)


def _remember(table: dict[K, V], key: K, value: V) -> None:
    table[key] = value
    if len(table) > _MAX_ENTRIES:
        del table[next(iter(table))]
