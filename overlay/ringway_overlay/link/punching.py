"""Punching a hole, so that a link which a host forwards can go direct.

Each side names its addresses over the detour, and challenges the other's. The first challenge dies
at the far NAT, but has opened the near one to the second. Where a NAT gives each destination
another port, none may get through: the link then stays as it is, and tries again while it is used.
"""

import trio

from ringway_overlay.link.contact import MAX_ADDRESSES
from ringway_overlay.link.forwarding import Forwarding
from ringway_overlay.link.greeting import Greeter
from ringway_overlay.link.link import Link, Owner
from ringway_overlay.link.roaming import Roaming, send_probe, trials_of
from ringway_overlay.link.trials import Invitation
from ringway_overlay.link.ways import Detour, Way, readable
from ringway_overlay.world import format_address
from ringway_overlay.world.address import is_loopback, is_unicast

PADDING_PER_ADDRESS = 80  # which, with the rest of an invitation, outweighs a challenge

_ROUNDS = 3
_LONGEST_PAUSE = 120.0


class Punching:
    def __init__(
        self, owner: Owner, greeter: Greeter, roaming: Roaming, forwarding: Forwarding
    ) -> None:
        self._owner = owner
        self._greeter = greeter
        self._roaming = roaming
        self._forwarding = forwarding

    def on_forwarded(self, link: Link) -> None:
        """Only traffic sets it off, so an idle link needs no timer."""
        trials, now = trials_of(link), trio.current_time()
        if link.is_forwarded and now >= trials.punch_at:
            trials.punch_at = now + trials.punch_pause
            trials.punch_pause = min(2 * trials.punch_pause, _LONGEST_PAUSE)
            self._punch(link, _ROUNDS)

    def on_invitation(self, link: Link, invitation: Invitation) -> None:
        if not link.may_introduce():
            self._owner.traffic.throttled += 1
            return
        paid_for = invitation.addresses[: len(invitation.padding) // PADDING_PER_ADDRESS]
        is_local = _stays_on_this_machine(link.address)  # else its loopback is not ours
        unicast = (each for each in readable(paid_for) if is_unicast(each[0]))
        addresses = [each for each in unicast if is_local or not is_loopback(each[0])]
        trials_of(link).note_invitation(addresses)
        for address in addresses:
            self._roaming.challenge(link, address)
        if not invitation.is_answer:
            self._invite(link, is_answer=True)

    def _punch(self, link: Link, rounds: int) -> None:
        if rounds and link.is_forwarded and not link.error:
            self._roaming.try_known_ways(link)
            self._invite(link, is_answer=False)
            when = trio.current_time() + link.patience
            self._owner.world.timers.call_at(when, self._punch, link, rounds - 1)

    def _invite(self, link: Link, *, is_answer: bool) -> None:
        """Our own addresses are for a peer behind the same NAT, which may have no hairpinning."""
        hop = self._forwarding.first_hop(link.address)
        own = map(format_address, self._owner.port.addresses([hop] if hop else []))
        addresses = tuple(dict.fromkeys([*self._greeter.outside.addresses, *own]))[:MAX_ADDRESSES]
        padding = bytes(PADDING_PER_ADDRESS * len(addresses))
        send_probe(link, Invitation(addresses, is_answer, padding), link.address)


def _stays_on_this_machine(way: Way) -> bool:
    """A host that we reach by loopback may forward from anywhere, unless it announces only that."""
    addresses = readable(way.via.addresses) if isinstance(way, Detour) else [way]
    return all(is_loopback(ip) for ip, _ in addresses)
