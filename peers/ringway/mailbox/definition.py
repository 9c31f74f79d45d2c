"""What a mailbox is: its name, which events it takes, and its limits. Pure."""

import hashlib
import math
from typing import Annotated, Any, Self

import msgspec
from msgspec import Meta

from ringway.content import Selector
from ringway.content.language.evaluation import Attributes
from ringway.permissions import Limiting, Permission
from ringway.pubsub import SUB
from ringway.pubsub.protocol import Interest
from ringway.store.names import MAILBOXES, shard_of
from ringway.store.shard import ShardId
from ringway_overlay import codec
from ringway_overlay.codec import Message
from ringway_overlay.errors import BadInput

MAX_DELIVERIES = 250
LONGEST = 366 * 86_400  # that an event is left with a reader, or put off

Name = Annotated[str, Meta(min_length=1, max_length=256)]
Serial = Annotated[str, Meta(pattern=r"\A[0-9a-f]{24}\Z")]  # a later mailbox's is greater
Count = Annotated[int, Meta(ge=1, le=2**62)]

_EXPECTED = {
    "max_events": "a number of events, from 1 to 2**62",
    "max_bytes": "a number of bytes, from 1 to 2**62",
    "max_age": "a number of seconds, above 0",
    "ack_timeout": "a number of seconds, from 0.1 to a year",
    "max_deliveries": f"a number from 1 to {MAX_DELIVERIES}",
}


class NoSuchMailbox(BadInput):
    """No mailbox has that name, or the one that had it was removed."""


class Limits(Message, frozen=True):
    max_events: Count = 2**62
    max_bytes: Count = 1 << 30
    max_age: Annotated[float, Meta(gt=0)] = math.inf
    ack_timeout: Annotated[float, Meta(ge=0.1, le=LONGEST)] = 30.0
    max_deliveries: Annotated[int, Meta(ge=1, le=MAX_DELIVERIES)] = 5

    def but(self, changes: dict[str, Any]) -> Self:
        """With some of them changed, if those can be."""
        limits = self
        for name in filter(changes.__contains__, self.__struct_fields__):
            changed = msgspec.structs.replace(limits, **{name: changes[name]})
            try:
                limits = msgspec.convert(msgspec.structs.astuple(changed), type(self))
            except msgspec.ValidationError:
                raise BadInput(f"{name} is {_EXPECTED[name]}, not {changes[name]!r}") from None
        return limits


class Ref(Message, frozen=True):
    """One mailbox, as against an earlier or a later one of its name."""

    name: Name
    serial: Serial

    @property
    def generation(self) -> int:
        return int(self.serial[:12], 16)


class Address(Message, frozen=True):
    """As much of a mailbox as a publisher is told."""

    ref: Ref
    interest: Interest
    limiting: Limiting  # its creator's `sub:` scopes, where they allow only some of the events

    @classmethod
    def of(cls, name: str, generation: int, interest: Interest, limiting: Limiting) -> Self:
        """Hosts that create the same mailbox at once give it the same serial, so it is one."""
        digest = hashlib.sha256(codec.encode([interest, limiting])).hexdigest()[:12]
        return cls(Ref(name, f"{generation:012x}{digest}"), interest, limiting)


class Intent:
    """An address, ready to test events."""

    def __init__(self, address: Address) -> None:
        self.selector: Selector = address.interest.selector()
        self._permission = Permission.within(SUB, address.limiting)

    def is_allowed(self, subject: str, attributes: Attributes) -> bool:
        """By its creator's rights."""
        return self._permission.unlimited or self._permission.allows(subject, attributes)

    def takes(self, subject: str, attributes: Attributes) -> bool:
        return self.is_allowed(subject, attributes) and self.selector.matches(subject, attributes)


class Definition(Message, frozen=True):
    """As the bulletin has it. Of those with one name, the one that ranks highest holds."""

    format: int  # a later one may append fields, which this version ignores
    address: Address
    creator: bytes  # a chain: the mailbox is suspended once that ends
    limits: Limits
    revision: int = 0
    removed: bool = False

    @property
    def ref(self) -> Ref:
        return self.address.ref

    @property
    def rank(self) -> tuple[str, bool, int, bytes]:
        return self.ref.serial, self.removed, self.revision, codec.encode(self)


def shard_for(name: str) -> ShardId:
    return ShardId(MAILBOXES, shard_of(name))
