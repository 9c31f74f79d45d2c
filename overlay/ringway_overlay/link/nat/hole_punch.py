"""Hole punching, so that a link which a host forwards can go direct (RFC 5128, section 3.3).

Each side names its addresses over the forwarded path, and challenges the other side's. The first
challenge dies at the far NAT, but has opened the near NAT to the second. Where a NAT gives each
destination another port, no challenge may get through: the link then stays forwarded, and tries
again while it is used.
"""

import trio

from ringway_overlay.link.contact import MAX_ADDRESSES
from ringway_overlay.link.link import Link, LinkOwner
from ringway_overlay.link.nat.forwarding import Forwarder
from ringway_overlay.link.nat.migration import Migration, send_probe, validation_of
from ringway_overlay.link.nat.path_validation import PunchRequest
from ringway_overlay.link.paths import ForwardedPath, NetworkPath, parse_valid
from ringway_overlay.world import format_address
from ringway_overlay.world.address import is_loopback, is_unicast

PADDING_PER_ADDRESS = 80  # bytes, so that a request outweighs the challenges that it draws

_ROUNDS = 3  # requests in one try, a link timeout apart
_MAX_PUNCH_INTERVAL = 120.0  # seconds at which the wait between tries stops doubling


class HolePuncher:
    """Sends and answers requests to punch a hole. `Migration` then moves the link."""

    def __init__(self, owner: LinkOwner, migration: Migration, forwarder: Forwarder) -> None:
        self._owner = owner
        self._auth = owner.auth
        self._migration = migration
        self._forwarder = forwarder

    def on_forwarded(self, link: Link) -> None:
        """Only traffic starts a try, so an idle link needs no timer."""
        validation, now = validation_of(link), trio.current_time()
        if link.is_forwarded and now >= validation.punch_at:
            validation.punch_at = now + validation.punch_interval
            validation.punch_interval = min(2 * validation.punch_interval, _MAX_PUNCH_INTERVAL)
            self._punch(link, _ROUNDS)

    def on_punch_request(self, link: Link, request: PunchRequest) -> None:
        if not link.may_introduce():
            self._owner.traffic.throttled += 1
            return
        paid_for = request.addresses[: len(request.padding) // PADDING_PER_ADDRESS]
        is_local = _stays_on_this_machine(link.path)  # else its loopback is not ours
        unicast = (each for each in parse_valid(paid_for) if is_unicast(each[0]))
        addresses = [each for each in unicast if is_local or not is_loopback(each[0])]
        validation_of(link).note_punch_request(addresses)
        for address in addresses:
            self._migration.challenge(link, address)
        if not request.is_answer:
            self._request_punch(link, is_answer=True)

    def _punch(self, link: Link, rounds: int) -> None:
        if rounds and link.is_forwarded and not link.error:
            self._migration.try_known_paths(link)
            self._request_punch(link, is_answer=False)
            when = trio.current_time() + link.timeout
            self._owner.world.timers.call_at(when, self._punch, link, rounds - 1)

    def _request_punch(self, link: Link, *, is_answer: bool) -> None:
        """Our own addresses are for a peer behind the same NAT, which may have no hairpinning."""
        hop = self._forwarder.first_hop(link.path)
        own = map(format_address, self._owner.port.addresses([hop] if hop else []))
        addresses = tuple(dict.fromkeys([*self._auth.observed.addresses, *own]))[:MAX_ADDRESSES]
        padding = bytes(PADDING_PER_ADDRESS * len(addresses))
        send_probe(link, PunchRequest(addresses, is_answer, padding), link.path)


def _stays_on_this_machine(path: NetworkPath) -> bool:
    """A host that we reach by loopback may forward from anywhere, unless it announces only that."""
    addresses = parse_valid(path.via.addresses) if isinstance(path, ForwardedPath) else [path]
    return all(is_loopback(ip) for ip, _ in addresses)
