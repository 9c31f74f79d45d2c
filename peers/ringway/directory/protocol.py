"""The directory's messages, places and periods."""

from types import NoneType
from typing import Annotated

from msgspec import Meta, structs

from ringway_overlay.access import INSPECT, GrantId
from ringway_overlay.codec import Message
from ringway_overlay.identity import Id
from ringway_overlay.link import Contact, Method, Via

COPIES = 3

# Names are hashed to so few places that a lease for any name at all can register at each. One
# extra place for such leases would not do: all others would have to register there too.
PLACES = 16

RENEWAL = 3.0
SETTLING = 5.0  # within this long, every live lease has been renewed at its present holders
LIFETIME = 10.0
PATIENCE = 2 * LIFETIME  # for a directory that cannot be reached

MAX_LEASES = 1000  # of one owner, on one side, at one place

_MAX_REQUEST = 256 << 10

Place = Annotated[int, Meta(ge=0, lt=PLACES)]
Number = Annotated[int, Meta(ge=0, le=2**62)]
LeaseKey = tuple[Id, int]


def places_for(name: str | None) -> list[int]:
    return list(range(PLACES)) if name is None else [Id.of(name.encode()) % PLACES]


def key_of(place: int) -> Id:
    return Id.of(b"ringway directory %d" % place)


class Listing(Message, frozen=True):
    owner: Contact
    number: int
    content: bytes
    is_host: bool = False  # as the owner proved to the holder
    patron: Contact | None = None
    tenant: GrantId | None = None  # the owner's, as proved to the holder

    @property
    def key(self) -> LeaseKey:
        return self.owner.id, self.number

    def read_at(self, holder: Via) -> "Listing":
        """A client renews its lease there, which keeps that way to it open through any NAT."""
        return self if self.is_host else structs.replace(self, owner=self.owner.through(holder))

    @property
    def host(self) -> Contact | None:
        """The host that may relay for the owner: itself, or the one that a client is attached to.

        The latter is only the client's word: whoever dials it must check that it is a host.
        """
        return self.owner if self.is_host else self.patron


class Version(Message, frozen=True):
    """A state of one holder's shelf. Only those of the same epoch can be compared."""

    epoch: int  # new each time that the holder starts
    changes: int


class Update(Message, frozen=True):
    """Brings a reader's matches up to `version`, from the one that it has seen or a later one."""

    version: Version
    whole: bool = False  # the listings are all that match, not only those that are new or altered
    listings: tuple[Listing, ...] = ()
    gone: tuple[LeaseKey, ...] = ()


class Standing(Message, frozen=True):
    """How far a holder can be relied on to have a place's leases."""

    rivals: list[Id]  # hosts that lately ranked for this place before the holder, or as holders
    veteran: bool  # it has served, and admitted clients, for a settling period
    amnesiac: bool  # it has not, and it lost its leases in a restart
    cut_off: bool = False  # it has lost contact with all other hosts
    shut: bool = False  # it admits no client yet, so they cannot renew there
    merging: bool = False  # a partition is ending, and the other side may still use other holders


class Register(Message, frozen=True):
    place: Place
    number: Number
    content: bytes
    seen: Version | None = None  # of the matches that the caller has from this holder
    patron: Contact | None = None  # the host that the caller is attached to, if it is a client


class Registered(Message, frozen=True):
    standing: Standing
    update: Update
    stored_at: Version | None = None  # unchanged for as long as the holder keeps the lease


class Inspect(Message, frozen=True):
    place: Place


class Holding(Message, frozen=True):
    listing: Listing
    name: str  # on its owner's invitation


class Inventory(Message, frozen=True):
    standing: Standing
    holdings: list[Holding]


class Find(Message, frozen=True):
    place: Place
    content: bytes


class Sighting(Message, frozen=True):
    standing: Standing
    listings: list[Listing]
    lost: list[Id]  # if there are none: rivals that have gone within a lease's lifetime


class Withdraw(Message, frozen=True):
    place: Place
    number: Number


class Side:
    """A kind of lease, and the right that it takes. Two kinds may look for each other."""

    def __init__(self, name: str, *, right: str) -> None:
        self.right = right
        self.register = Method(
            f"{name}.register",
            Register,
            Registered,
            right=right,
            idempotent=True,
            limit=_MAX_REQUEST,
            vital=True,
        )
        self.withdraw = Method(
            f"{name}.withdraw", Withdraw, NoneType, right=right, idempotent=True, vital=True
        )
        self.inspect = Method(f"{name}.inspect", Inspect, Inventory, right=INSPECT, idempotent=True)


class SoughtSide(Side):
    """Leases that look for nothing. Those who have another right find them, and hold none."""

    def __init__(self, name: str, *, right: str, sought_with: str) -> None:
        super().__init__(name, right=right)
        self.find = Method(
            f"{name}.find", Find, Sighting, right=sought_with, idempotent=True, limit=2048
        )
