"""The directory's messages, slots and periods."""

from types import NoneType
from typing import Annotated

from msgspec import Meta, structs

from ringway_overlay.access import INSPECT, MEMBER, GrantId
from ringway_overlay.codec import Message
from ringway_overlay.identity import Id
from ringway_overlay.link import Contact, Via
from ringway_overlay.rpc import Method

HOLDERS = 3  # hosts that keep the leases of one slot

# Names are hashed to so few slots that a lease for any name at all can register at each. One
# extra slot for such leases would not do: all others would have to register there too.
SLOTS = 16

RENEWAL_INTERVAL = 3.0  # between an owner's heartbeats, or its rounds of registering
# Within this long, every live lease has been renewed at its present holders. It must exceed the
# renewal interval by the time that a round takes.
SETTLING_TIME = 5.0
LEASE_TTL = 10.0  # for which a holder keeps a lease: it outlasts two lost renewals
DIRECTORY_TIMEOUT = 2 * LEASE_TTL  # before a directory that does not answer is an error

MAX_LEASES = 1000  # of one owner, of one kind, in one slot

_MAX_REQUEST = 256 << 10  # bytes of a `Register`
_MAX_HEARTBEAT = 2 << 20  # bytes: enough to list the most leases of three kinds in every slot
_MAX_ROSTER_PARTS = 8 * SLOTS

Slot = Annotated[int, Meta(ge=0, lt=SLOTS)]
Number = Annotated[int, Meta(ge=0, le=2**62)]
LeaseKey = tuple[Id, int]


def slots_for(name: str | None) -> list[int]:
    """The slot of a name. None stands for any name, and has all slots."""
    return list(range(SLOTS)) if name is None else [Id.of(name.encode()) % SLOTS]


def key_of(slot: int) -> Id:
    return Id.of(b"ringway directory %d" % slot)


class Listing(Message, frozen=True):
    """A lease, as its holder shows it to others."""

    owner: Contact
    number: int
    content: bytes
    is_host: bool = False  # as the owner proved to the holder
    attached_host: Contact | None = None
    tenant: GrantId | None = None  # the owner's, as proved to the holder

    @property
    def key(self) -> LeaseKey:
        return self.owner.id, self.number

    def read_at(self, holder: Via) -> "Listing":
        """A client is reached through the holder, as its renewals keep that path open in NATs."""
        return self if self.is_host else structs.replace(self, owner=self.owner.through(holder))

    @property
    def host(self) -> Contact | None:
        """The host that may relay for the owner: itself, or the one that a client is attached to.

        The latter is only the client's word: whoever dials it must check that it is a host.
        """
        return self.owner if self.is_host else self.attached_host


class TableVersion(Message, frozen=True):
    """A state of one holder's table. Only those of the same epoch can be compared."""

    epoch: int  # new each time that the holder starts
    changes: int


class MatchUpdate(Message, frozen=True):
    """Brings a reader's matches up to `version`, from the one that it has seen or a later one."""

    version: TableVersion
    whole: bool = False  # the listings are all that match, not only those that are new or altered
    listings: tuple[Listing, ...] = ()
    gone: tuple[LeaseKey, ...] = ()


class HolderStatus(Message, frozen=True):
    """How far a holder can be relied on to have a slot's leases."""

    contenders: list[Id]  # hosts that lately ranked before this holder, or among the holders
    warm: bool  # it has served, and admitted clients, for the settling time
    restarted: bool  # it is not warm, and it lost its leases in a restart
    cut_off: bool = False  # it has lost contact with all other hosts
    refuses_clients: bool = False  # it admits no client yet, so they cannot renew there
    merging: bool = False  # a partition is ending, and the other side may still use other holders
    news_age: float = 0  # seconds since it last heard of that


class SeparationStatus(Message, frozen=True):
    """What a holder knows of partitions that no merge notice has ended."""

    is_open: bool = False  # it has lost hosts that may be serving another side
    ended: int = 0  # how often such hosts have returned, since the holder started


class Register(Message, frozen=True):
    """Stores a lease or stores it again, and asks for the changes among its matches."""

    slot: Slot
    number: Number
    content: bytes
    seen: TableVersion | None = None  # of the matches that the caller has from this holder
    attached_host: Contact | None = None  # only a client has one


class RegisterReply(Message, frozen=True):
    status: HolderStatus
    update: MatchUpdate
    stored_at: TableVersion | None = None  # unchanged for as long as the holder keeps the lease
    separations: SeparationStatus = SeparationStatus()


class RosterEntry(Message, frozen=True):
    number: Number
    seen: TableVersion | None  # of the matches that the owner has from this holder


class RosterPart(Message, frozen=True):
    """The leases of one kind in one slot that a heartbeat renews."""

    kind: str
    slot: Slot
    holders: Annotated[list[Id], Meta(max_length=HOLDERS)]  # as the owner knows them
    leases: list[RosterEntry]


class Heartbeat(Message, frozen=True):
    """Renews the leases on a roster. It lists them only until the holder has answered."""

    roster: Number
    attached_host: Contact | None = None
    parts: Annotated[list[RosterPart], Meta(max_length=_MAX_ROSTER_PARTS)] | None = None


class HeartbeatReply(Message, frozen=True):
    is_known: bool  # if not, nothing was renewed
    # For the slots in which the holder is not steady, or knows of a contender that is no holder.
    statuses: tuple[tuple[Slot, HolderStatus], ...] = ()
    outdated: tuple[tuple[Slot, Number], ...] = ()  # leases that are missing, or have news
    separations: SeparationStatus = SeparationStatus()


# It takes no right of its own, as it renews only what was registered over the same link.
HEARTBEAT = Method(
    "directory.heartbeat",
    Heartbeat,
    HeartbeatReply,
    right=MEMBER,
    idempotent=True,
    limit=_MAX_HEARTBEAT,
    vital=True,
)


class Inspect(Message, frozen=True):
    slot: Slot


class NamedListing(Message, frozen=True):
    listing: Listing
    name: str  # on its owner's invitation


class InspectReply(Message, frozen=True):
    status: HolderStatus
    listings: list[NamedListing]


class Find(Message, frozen=True):
    slot: Slot
    content: bytes


class FindReply(Message, frozen=True):
    status: HolderStatus
    listings: list[Listing]
    lost: list[Id]  # if there are none: contenders that have gone within a lease's lifetime


class Withdraw(Message, frozen=True):
    slot: Slot
    number: Number


class LeaseKind:
    """A kind of lease, and the right that it takes. Two kinds may look for each other."""

    def __init__(self, name: str, *, right: str) -> None:
        self.name = name
        self.right = right
        self.register = Method(
            f"{name}.register",
            Register,
            RegisterReply,
            right=right,
            idempotent=True,
            limit=_MAX_REQUEST,
            vital=True,
        )
        self.withdraw = Method(
            f"{name}.withdraw", Withdraw, NoneType, right=right, idempotent=True, vital=True
        )
        self.inspect = Method(
            f"{name}.inspect", Inspect, InspectReply, right=INSPECT, idempotent=True
        )


class SendingKind(LeaseKind):
    """A kind of lease whose owner sends to its matches, which must hear if they were left out."""

    def __init__(self, name: str, *, right: str) -> None:
        super().__init__(name, right=right)
        self.go_on_alone = Method(
            f"{name}.alone", NoneType, bool, right=right, idempotent=True, vital=True
        )


class SearchableKind(LeaseKind):
    """A kind of lease that looks for nothing, and is found by peers that hold no lease."""

    def __init__(self, name: str, *, right: str, search_right: str) -> None:
        super().__init__(name, right=right)
        self.find = Method(
            f"{name}.find", Find, FindReply, right=search_right, idempotent=True, limit=2048
        )
