"""Advertisements and subscriptions in the directory: admitting them on a host, and listing them."""

from dataclasses import dataclass
from typing import Literal

from ringway.content import Selector
from ringway.directory import Directory, DirectoryServer, LeaseKind, LeasePolicy, NamedListing
from ringway.permissions import Permission
from ringway.pubsub.protocol import ADVERTISEMENTS, SUBSCRIPTIONS, Interest
from ringway.pubsub.quotas import search_weight
from ringway_overlay import codec
from ringway_overlay.access import Chain
from ringway_overlay.identity import Id
from ringway_overlay.limits import CpuBudgets
from ringway_overlay.tasks import open_nursery

AdvertKind = Literal["advertisement", "subscription", "server"]


def hold_interests(server: DirectoryServer, budgets: CpuBudgets) -> None:
    """Keep advertisements and subscriptions on this host, for those with the right to them."""

    def admit(right: str, chain: Chain, content: bytes) -> Selector:
        selector = codec.decode(content, Interest).selector()
        Permission.shown(chain, right, budgets).require_pattern(selector.pattern)
        return selector

    policy = LeasePolicy(admit, Selector.quickly_may_overlap, search_weight)
    server.serve_pair(ADVERTISEMENTS, SUBSCRIPTIONS, policy)


@dataclass(frozen=True, slots=True)
class Advert:
    """An advertisement, a subscription or a served name, with the peer that owns it."""

    kind: AdvertKind
    pattern: str
    where: str | None
    peer: Id
    name: str  # on that peer's invitation
    is_host: bool


async def list_adverts(directory: Directory, servers: LeaseKind) -> list[Advert]:
    """Every advert, sorted, or else `Unavailable`. The caller needs the right `inspect`."""
    adverts: list[Advert] = []

    async def read(kind: AdvertKind, leases: LeaseKind) -> None:
        adverts.extend(_advert(kind, named) for named in await directory.list_all(leases))

    async with open_nursery() as nursery:
        nursery.start_soon(read, "advertisement", ADVERTISEMENTS)
        nursery.start_soon(read, "subscription", SUBSCRIPTIONS)
        nursery.start_soon(read, "server", servers)
    return sorted(adverts, key=lambda a: (a.kind, a.pattern, a.where or "", a.name, a.peer))


def _advert(kind: AdvertKind, named: NamedListing) -> Advert:
    listing = named.listing
    if kind == "server":
        interest = Interest(codec.decode(listing.content, str))
    else:
        interest = codec.decode(listing.content, Interest)
    owner = listing.owner.id
    return Advert(kind, interest.pattern, interest.where, owner, named.name, listing.is_host)
