"""What a PATH datagram says, and what one link remembers of the ways that it has tried. Pure."""

import math
from typing import Annotated, NamedTuple, TypeVar, cast

from msgspec import Meta

from ringway_overlay import codec
from ringway_overlay.codec import Message
from ringway_overlay.link.contact import Addresses, AddressText
from ringway_overlay.link.ways import Way
from ringway_overlay.world.address import Address

K = TypeVar("K")
V = TypeVar("V")

NONCE_SIZE = 12
FIRST_PAUSE = 5.0  # between tries at punching a hole

_REMEMBERED = 32
_LONGEST_WAIT = 10.0  # for an echo

Nonce = Annotated[bytes, Meta(min_length=NONCE_SIZE, max_length=NONCE_SIZE)]


class Challenge(Message, frozen=True, tag=0):
    """Its echo, by whichever way, proves that the way it was sent by leads to the peer."""

    nonce: Nonce
    to: AddressText  # where a host sent it, which is how its receiver looks from outside


class Echo(Message, frozen=True, tag=1):
    nonce: Nonce


class Invitation(Message, frozen=True, tag=2):
    """Asks for a challenge to each of these addresses, and pays for them in padding."""

    addresses: Addresses
    is_answer: bool
    padding: bytes


Probe = Challenge | Echo | Invitation


def read_probe(content: bytes) -> Probe:
    return codec.decode(content, cast(type[Probe], Probe))


class Proof(NamedTuple):
    way: Way
    round_trip: float


class Trials:
    """A link has these only once its way has been in question."""

    def __init__(self) -> None:
        self.former: Way | None = None
        self.contender: Proof | None = None  # it takes over, unless the present way answers
        self.invited_to: list[Address] = []
        self.is_dialling = False  # a host to go through
        self.punch_at, self.punch_pause = -math.inf, FIRST_PAUSE
        self._challenges: dict[bytes, tuple[Way, float]] = {}
        self._rests: dict[Way, float] = {}

    def note_challenge(self, nonce: bytes, way: Way, now: float) -> None:
        awaited = self._challenges.items()
        self._challenges = {key: sent for key, sent in awaited if now < sent[1] + _LONGEST_WAIT}
        _remember(self._challenges, nonce, (way, now))

    def proof(self, nonce: bytes, now: float) -> Proof | None:
        way, sent = self._challenges.pop(nonce, (None, -math.inf))
        return Proof(way, now - sent) if way and now < sent + _LONGEST_WAIT else None

    def note_invitation(self, addresses: list[Address]) -> None:
        """A way that was passed over may be one of these."""
        self.invited_to = addresses
        self._rests.clear()

    def rest(self, way: Way, until: float) -> None:
        """Datagrams that come by this way draw no challenge for a while."""
        _remember(self._rests, way, until)

    def is_resting(self, way: Way, now: float) -> bool:
        return now < self._rests.get(way, -math.inf)


def _remember(table: dict[K, V], key: K, value: V) -> None:
    table[key] = value
    if len(table) > _REMEMBERED:
        del table[next(iter(table))]
