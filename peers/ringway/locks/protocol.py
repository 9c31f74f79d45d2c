"""The commands and the questions of the locks' group, and their results, as MessagePack."""

import enum
from typing import Annotated, Literal

from msgspec import Meta

from ringway.permissions import Limiting
from ringway.raft import GroupSpec, Natural
from ringway_overlay.codec import Message
from ringway_overlay.identity import Id

LOCK = "lock"  # the right

LOCKS = GroupSpec("locks", voters=5)

MAX_CLAIMS = 10_000  # held or waiting: of one peer, and of all the clients of one tenant
MAX_VALUE = 4096  # bytes of a leader's value, once encoded
LEAST_TTL, LONGEST_TTL = 100, 86_400_000  # milliseconds
SESSION_SIZE = 8
DEFAULT_TTL = 10.0  # seconds

LockName = Annotated[str, Meta(max_length=1024)]
SessionId = Annotated[bytes, Meta(min_length=SESSION_SIZE, max_length=SESSION_SIZE)]


class ClaimMode(enum.Enum):
    EXCLUSIVE = "exclusive"
    SHARED = "shared"
    SEMAPHORE = "semaphore"
    BARRIER = "barrier"


class ClaimTerms(Message, frozen=True):
    name: LockName
    mode: ClaimMode
    count: Annotated[int, Meta(ge=1, le=MAX_CLAIMS)]  # a semaphore's permits, a barrier's parties
    ttl: Annotated[int, Meta(ge=LEAST_TTL, le=LONGEST_TTL)]
    value: Annotated[bytes, Meta(max_length=MAX_VALUE)] = b""


class Acquire(Message, frozen=True, tag=0):
    session: SessionId
    claim: Natural  # its number in the session
    terms: ClaimTerms
    wait: bool


class Relinquish(Message, frozen=True, tag=1):
    session: SessionId
    claim: Natural


class Renew(Message, frozen=True, tag=2):
    """A session's heartbeat. It also gives up any earlier claim that it does not list.

    Its result is the listed claims that are gone.
    """

    session: SessionId
    claims: Annotated[list[Natural], Meta(max_length=MAX_CLAIMS)]
    next_claim: Natural
    scopes: Limiting  # the sender's `lock:` rights, which may be fewer than when it made a claim


class ClaimState(Message, frozen=True, tag=0):
    fence: int  # 0 while it waits
    arrival: int = 0  # its place among a barrier's parties


class NoClaim(Message, frozen=True, tag=1):
    """It has expired, or was given up."""


class ClaimRefused(Message, frozen=True, tag=2):
    kind: Literal["taken", "mismatch", "limit"]
    reason: str


class AwaitGrant(Message, frozen=True, tag=0):
    peer: Id
    session: SessionId
    claim: Natural


class FindHolder(Message, frozen=True, tag=1):
    name: LockName
    unless: Natural | None = None  # wait while it has this fence, or with 0 while there is none


class ListClaims(Message, frozen=True, tag=2):
    after: Annotated[bytes, Meta(max_length=2048)] = b""


class ClaimReport(Message, frozen=True):
    terms: ClaimTerms
    peer: Id
    peer_name: str
    fence: int
    age: int  # milliseconds since it was granted, or began to wait


class ClaimPage(Message, frozen=True):
    claims: list[ClaimReport]
    last: bytes | None = None  # to go on after, if there are more


LockCommand = Acquire | Relinquish | Renew
LockQuestion = AwaitGrant | FindHolder | ListClaims
