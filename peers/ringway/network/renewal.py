"""Taking a new capability into a peer that is running."""

import contextlib
import logging
from typing import NoReturn

import trio

from ringway.network.home import Profile
from ringway_overlay.access import Credentials, Ticket, Trust
from ringway_overlay.errors import BadInput, Error

_POLL_INTERVAL = 1.0  # between reads of the saved ticket

_log = logging.getLogger("ringway")


def renew(trust: Trust, ticket: Ticket, *, is_host: bool) -> None:
    """The ticket is for its bearer, for this peer's key, or for a key that it was opened with."""
    present = trust.credentials
    if ticket.network.id != present.network.id:
        raise BadInput("that ticket is for another network")
    if is_host:
        ticket.chain.check_host()
    renewed = Credentials.redeem(ticket, present.identity, *present.forebears)
    renewed = renewed.pass_to(present.identity)
    forebears = tuple({each.key: each for each in present.forebears + renewed.forebears}.values())
    trust.renew(Credentials(present.network, present.identity, renewed.chain, forebears))


async def follow_profile(trust: Trust, profile: Profile, is_host: bool) -> NoReturn:
    """Take each ticket that `ringway join` saves for the network."""
    seen = None
    while True:
        await trio.sleep(_POLL_INTERVAL)
        with contextlib.suppress(OSError, BadInput):  # it was removed, or is being mended
            if (ticket := profile.ticket()) != seen:
                seen = ticket
                if ticket.chain.id not in trust.chain.ids:
                    _try_renewal(trust, ticket, is_host)


def _try_renewal(trust: Trust, ticket: Ticket, is_host: bool) -> None:
    try:
        renew(trust, ticket, is_host=is_host)
    except Error as error:
        _log.warning("this peer keeps its capability, as it cannot use the saved one: %s", error)
