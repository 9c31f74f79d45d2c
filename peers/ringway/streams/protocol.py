"""What any peer asks of a host about streams and mailboxes. Every request is safe to repeat."""

from typing import Annotated, Any

from msgspec import Meta

from ringway.metadata.protocol import LeaseToken, Recall
from ringway.placement import Redirect
from ringway.pubsub import PUB
from ringway.pubsub.protocol import Interest
from ringway.streams.definition import Address, Name, Ref, Settings, StartPoint, StreamKind
from ringway_overlay.access import HOST, MEMBER, GrantId
from ringway_overlay.codec import Message
from ringway_overlay.rpc import Method


class Define(Message, frozen=True):
    kind: StreamKind
    name: Name
    interest: Interest
    limits: Annotated[dict[str, int | float], Meta(max_length=64)]  # those that are given
    source: Name | None = None
    start: StartPoint = StartPoint()


class Find(Message, frozen=True):
    kind: StreamKind
    name: Name


class Found(Message, frozen=True, tag=True):
    settings: Settings
    creator: str
    suspension: str | None
    mailboxes: list[str]  # that are fed from it


class NotFound(Message, frozen=True, tag=True):
    pass


class Acknowledged(Message, frozen=True, tag=True):
    pass


class Names(Message, frozen=True, tag=True):
    names: list[str]


class ListingRequest(Message, frozen=True):
    token: LeaseToken | None  # with none, the host's cached list will do, and no lease is given
    digest: Annotated[bytes, Meta(max_length=16)]  # of the list that the caller has


class AddressListing(Message, frozen=True, tag=True):
    """Has every stream and mailbox whose creation returned before the request, or in its lease."""

    revision: int
    seconds: float  # of the lease, from before the request
    digest: bytes
    addresses: list[Address] | None  # None if the caller has that digest


def _request(name: str, kind: Any, reply: Any, right: str = MEMBER, **options: Any) -> Any:
    """A handler that takes any member checks the right of the kind that it is asked about."""
    return Method(
        f"streams.{name}", kind, reply | Redirect, right=right, idempotent=True, **options
    )


DEFINE: Method[Define, Acknowledged | NotFound | Redirect]  # not found is the source
DEFINE = _request("define", Define, Acknowledged | NotFound, limit=256 << 10)
FIND: Method[Find, Found | NotFound | Redirect] = _request("find", Find, Found | NotFound)
REMOVE: Method[Ref, Acknowledged | Redirect] = _request("remove", Ref, Acknowledged)
NAMES: Method[StreamKind, Names | Redirect] = _request("names", StreamKind, Names)
# Finishes a creation, or configures a group again that was recovered from no copy.
PREPARE: Method[Ref, Acknowledged | NotFound | Redirect]
PREPARE = _request("prepare", Ref, Acknowledged | NotFound)
# The caller has renewed this capability, and keeps what it created with it.
SUCCEED: Method[GrantId, Acknowledged | Redirect] = _request("succeed", GrantId, Acknowledged)

LIST: Method[ListingRequest, AddressListing | Redirect]
LIST = _request("list", ListingRequest, AddressListing, PUB, limit=64, vital=True)
RECALL_LIST = Method("streams.recall", Recall, bool, right=HOST, idempotent=True)
