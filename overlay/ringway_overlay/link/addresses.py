"""A peer's own addresses: where it listens, what it announces, and how hosts see it."""

from collections.abc import Sequence

from ringway_overlay.errors import BadInput
from ringway_overlay.link.contact import MAX_ADDRESSES
from ringway_overlay.link.paths import parse_valid
from ringway_overlay.tasks import Signal
from ringway_overlay.world import Address, Port, World, format_address, parse_address
from ringway_overlay.world.address import is_loopback, is_numeric, is_unicast

_MAX_OBSERVED = 3  # hosts may see a peer differently: by IPv4, by IPv6, or from its own network


async def address_to_listen_at(world: World, listen: str) -> Address:
    if not (found := await world.resolve(parse_address(listen))):
        raise BadInput(f"cannot listen on {listen}: the name does not resolve")
    return found[0]


def addresses_to_announce(port: Port, given: Sequence[str], others: Sequence[str]) -> list[str]:
    """The `given` addresses, with the port's number if they have none; or else the port's own.

    On a wildcard, these are its addresses toward the `others`, and on the default routes.
    """
    addresses = [parse_address(each, port.address[1]) for each in given]
    for host, number in addresses:
        if not number or (is_numeric(host) and not is_unicast(host)):
            where = format_address((host, number))
            raise BadInput(f"cannot announce {where}: give the address that others should dial")
    toward = (each for each in parse_valid(others) if is_numeric(each[0]))
    if not (addresses := addresses or port.addresses(toward)[:MAX_ADDRESSES]):
        raise BadInput(
            "this machine has no default route to take its address from: "
            "listen on one address, or say which to announce"
        )
    return [format_address(each) for each in dict.fromkeys(addresses)]


class ObservedAddresses:
    """Our port as hosts report it from outside any NAT: STUN's reflexive addresses."""

    def __init__(self) -> None:
        self.addresses: tuple[str, ...] = ()  # the latest first
        self.changes = 0
        self.changed = Signal()

    def note(self, address: str) -> None:
        if address not in self.addresses:
            self.changes += 1
            self.changed.notify()
        self.addresses = tuple(dict.fromkeys([address, *self.addresses]))[:_MAX_OBSERVED]

    def nat_ips(self, port: Port) -> set[str]:
        """The observed IP addresses that are not the port's own: none, unless there is a NAT."""
        seen = [each for each in parse_valid(self.addresses) if not is_loopback(each[0])]
        return {ip for ip, _ in seen} - {ip for ip, _ in port.addresses(seen)} if seen else set()
