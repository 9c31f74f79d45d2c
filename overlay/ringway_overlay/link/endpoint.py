"""One peer's port: it finds or makes links, and owns them."""

import math
from collections.abc import Mapping, Sequence

import trio

from ringway_overlay.access import Trust
from ringway_overlay.errors import BadInput, Error
from ringway_overlay.identity import Id
from ringway_overlay.link import aead, renewal
from ringway_overlay.link.accounts import Ledger, Meter
from ringway_overlay.link.callbacks import Callbacks
from ringway_overlay.link.contact import MAX_ADDRESSES, Contact, Remote
from ringway_overlay.link.dialer import Dialer
from ringway_overlay.link.failures import LEFT, Closed, Expelled, Left, Reset
from ringway_overlay.link.forwarding import Forwarding
from ringway_overlay.link.frames import Close
from ringway_overlay.link.gate import Gate
from ringway_overlay.link.greeting import VERSIONS, Agreement, Greeter
from ringway_overlay.link.link import Link, OnOverdue, Owner
from ringway_overlay.link.roaming import Roaming
from ringway_overlay.link.searching import Search, by_detour, round_our_nat
from ringway_overlay.link.switchboard import Switchboard
from ringway_overlay.link.table import LinkTable
from ringway_overlay.link.traffic import Traffic
from ringway_overlay.link.vetting import Vetting
from ringway_overlay.link.ways import Detour, Way
from ringway_overlay.world import Address, World

_OURSELVES = ("", 0)


class LinkEndpoint(Owner):
    """The layer above supplies `accept`, `on_request`, `on_reply` and `on_left`."""

    def __init__(
        self, world: World, trust: Trust, listen: Address | None, nursery: trio.Nursery
    ) -> None:
        self.world = world
        self.trust = trust
        self.id = trust.credentials.identity.id
        self.traffic = Traffic()
        self.expelled: set[Id] = set()  # hosts that were revoked, and have not come back renewed
        self.shortcuts: Mapping[str, str] = {}  # an inside address to try with an announced one
        self.referrals: tuple[str, ...] = ()  # a few other hosts' addresses, to give as we close
        self.referred: tuple[str, ...] = ()  # those that the last host to leave us gave
        self.ledger = Ledger(trio.current_time, self._count_throttled)
        self._greeter = Greeter(world, trust, self._in_use)
        self._vetting = Vetting(trust)
        self._nursery = nursery
        self._links = LinkTable()
        self._dialer = Dialer(self, self._greeter, self._establish)
        self._gate = Gate(self, self._greeter, self.traffic, self._links.make_room, self._admit)
        self._forwarding = Forwarding(self._links, self._greeter, self.traffic, self.connect)
        self._roaming = Roaming(self, self._greeter, self._forwarding, nursery)
        self.outside = self._greeter.outside
        self.callbacks = Callbacks(self, self._greeter, self._links)
        self.switchboard = Switchboard(
            self,
            self._links,
            self._gate,
            self._dialer,
            self._greeter,
            self._forwarding,
            self._roaming,
            self.callbacks,
        )
        self.port = world.bind(listen, self.switchboard.receive)
        trust.on_change.append(lambda: self._vetting.review(self._links))
        trust.on_renewal.append(self._replace_links)

    @property
    def contact(self) -> Contact:
        """How others reach us. Only a host has addresses."""
        return Contact(self.id, self._greeter.addresses)

    def announce(self, addresses: Sequence[str]) -> None:
        """Appear as a host, at these addresses, on all links made from now on."""
        if len(addresses) > MAX_ADDRESSES:
            raise BadInput(f"a host announces at most {MAX_ADDRESSES} addresses")
        self._greeter.addresses = tuple(addresses)
        self._vetting.as_host = True

    async def connect(self, to: Contact, on_overdue: OnOverdue | None = None) -> Link:
        if not (link := self._links.newest_to(to.id)):
            self._require_open()
            if to.id == self.id:
                return self._link_to_ourselves()
            addresses = self._with_shortcuts(to.addresses)
            link = await self._dialer.dial(to.id, addresses, self._detours_to(to), on_overdue)
        link.via = to.via or link.via
        return link

    async def discover(self, address: str, on_overdue: OnOverdue | None = None) -> Contact:
        """Find out which host of the network is at an address."""
        self._require_open()
        link = await self._dialer.dial(address, self._with_shortcuts([address]), (), on_overdue)
        return link.remote.contact

    async def ping(self, to: Contact) -> None:
        try:
            await (await self.connect(to)).ping()
        except Reset:
            await (await self.connect(to)).ping()

    def link_between_hosts(self, peer: Id) -> Link | None:
        """If there is one already."""
        link = self._links.newest_to(peer)
        return link if link and link.remote.is_host and self._greeter.addresses else None

    def is_linked(self, peer: Id) -> bool:
        return self._links.newest_to(peer) is not None

    def remotes(self) -> list[Remote]:
        return [link.remote for link in self._links]

    def count_peers(self) -> int:
        return self._links.peers

    def count_links(self, *, forwarded: bool) -> int:
        others = (link for link in self._links if link.address is not _OURSELVES)
        return sum(link.is_forwarded == forwarded for link in others)

    def round_trip(self, peer: Id) -> float:
        """The shortest that the link to a peer has measured: infinite, if there is none."""
        link = self._links.newest_to(peer)
        return link.connection.recovery.round_trip.minimum if link else math.inf

    def last_heard(self, peer: Id) -> float:
        link = self._links.newest_to(peer)
        return link.connection.last_heard if link else -math.inf

    def incarnation(self, peer: Id) -> bytes | None:
        link = self._links.newest_to(peer)
        return link.remote.incarnation if link else None

    def patience(self, peer: Id | None) -> float:
        """How long an acknowledgement from this peer, or from any, may take to be overdue."""
        link = None if peer is None else self._links.newest_to(peer)
        return (link.connection.recovery if link else self._dialer).round_trip.timeout()

    def drop(self, peer: Id, error: Error) -> None:
        """Fail all that is waiting on a peer which is known to be gone."""
        self._dialer.settle(peer, error)
        for link in self._links.all_to(peer):
            link.fail(error)

    def release(self, peer: Id) -> None:
        """Close the links to a peer, unless they are in use. Either side may dial again."""
        self._links.release(peer)

    def close(self) -> None:
        error = Closed()
        self._dialer.give_up_all(error)
        for link in self._links:
            link.close(LEFT, f"peer {self.id.short} has left", error, self.referrals)
        self.switchboard.closed = True
        self.port.close()

    def transmit(self, datagram: bytes, to: Way) -> None:
        if to is _OURSELVES:
            self.world.timers.call_at(0, self.switchboard.sort, [(datagram, to)])
        elif isinstance(to, Detour):
            self._forwarding.send(datagram, to)
        else:
            self.traffic.datagrams_sent += 1
            self.traffic.bytes_sent += len(datagram)
            self.port.send(datagram, to)

    def forget(self, link: Link) -> None:
        self._links.remove(link)
        self.switchboard.last_forgot = trio.current_time()
        if link.streams.meter:
            link.streams.meter.close()
        if isinstance(link.error, Left):
            self.on_left(link.remote)
        is_expelled = isinstance(link.error, Expelled) and not self._links.all_to(link.remote.id)
        if is_expelled and link.remote.is_host:
            self.expelled.add(link.remote.id)

    def vet(self, link: Link) -> bool:
        passes = self._vetting.passes(link)
        self.traffic.refused += not passes
        return passes

    def on_close(self, link: Link, close: Close) -> None:
        if close.others and link.remote.is_host:
            self.referred = close.others
        link.fail(self._vetting.error_for(link, close))

    def on_stall(self, link: Link) -> None:
        if link.address is not _OURSELVES:
            self._roaming.on_stall(link)

    def _with_shortcuts(self, addresses: Sequence[str]) -> list[str]:
        return [*addresses, *filter(None, map(self.shortcuts.get, addresses))]

    def _detours_to(self, peer: Contact) -> list[Search]:
        if peer.via or self.contact.addresses:
            return by_detour(self._forwarding, peer, self.patience(None))
        nat_ips = self.outside.nat_ips(self.port)
        return round_our_nat(self.world, self._forwarding, peer, nat_ips, self.patience(None))

    def _replace_links(self) -> None:
        """They were made with the capability that we had before."""
        if self.switchboard.closed:
            return
        self._gate.clear()
        for link in self._links:
            if link.idle:
                link.evict()
            else:
                self._links.outdated.add(link)
                self._nursery.start_soon(renewal.replace, link, self.connect)

    def _require_open(self) -> None:
        self._vetting.check_own()
        if self.switchboard.closed:
            raise Closed()

    def _count_throttled(self) -> None:
        self.traffic.throttled += 1

    def _in_use(self, link_id: bytes) -> bool:
        return link_id in self._links.by_link_id or link_id in self._gate or link_id in self._dialer

    def _establish(self, agreement: Agreement) -> Link:
        tenant = None if agreement.address is _OURSELVES else agreement.remote.chain.tenant
        link = Link(self, agreement, Meter(self.ledger, tenant) if tenant else None)
        self._links.add(link)
        self.expelled.discard(link.remote.id)
        self.traffic.handshakes += agreement.address is not _OURSELVES
        return link

    def _admit(self, agreement: Agreement, early_packets: list[bytes]) -> None:
        link = self._establish(agreement)
        self._dialer.settle(link.remote.id, link)
        self.switchboard.sort([(packet, link.address) for packet in early_packets])

    def _link_to_ourselves(self) -> Link:
        """Both ends of a link inside the process, so that no service has a local case."""
        ids = [self._greeter.new_link_id() for _ in range(2)]
        keys = [self.world.secret(aead.KEY_SIZE) for _ in range(2)]
        for near, far in ((0, 1), (1, 0)):
            agreement = Agreement(
                remote=self._greeter.as_remote(),
                address=_OURSELVES,
                initiator=near > far,
                version=max(VERSIONS),
                keys=(keys[near], keys[far]),
                local_id=ids[near],
                remote_id=ids[far],
                reset_token=self._greeter.reset_token(ids[far]),
                round_trip=0.0,
            )
            link = self._establish(agreement)
        return link
