"""Keeping links in step with trust: expiry, revocation, and the renewal of our own capability.

Only a host can tell a client that it is denied. Any other refusal leaves the other peer merely out
of reach: one wrong clock, or one lying client, must not stop the peers that it talks to.
"""

import contextlib
from collections.abc import Iterable

import trio

from ringway_overlay.access import Revoked, Trust
from ringway_overlay.errors import Denied, Error, Unavailable
from ringway_overlay.link import errors
from ringway_overlay.link.errors import PeerRevoked, Refused, Reset
from ringway_overlay.link.link import Link, LinkOwner
from ringway_overlay.link.transport.frames import Close, clip

_REDIAL_TIMEOUT = 3.0  # seconds to make the link that replaces one with an old capability
_DRAIN_TIME = 5.0  # seconds for which calls may then still finish on the old link


def close_frame_for(error: Denied) -> Close:
    """What a peer is told when we refuse it."""
    if isinstance(error, Revoked):
        return Close(errors.REVOKED, error.grant.hex())
    return Close(errors.reason_for(error), clip(str(error)))


def refusal_of(peer: object, error: Denied) -> Refused:
    """What our own callers are told."""
    kind = PeerRevoked if isinstance(error, Revoked) else Refused
    return kind(f"the peer {peer} was refused: {error}")


class Authorizer:
    """Closes links whose capabilities no longer hold, and decides what a refusal means."""

    def __init__(self, trust: Trust) -> None:
        self.as_host = False
        self._trust = trust

    def check_own(self) -> None:
        if self._trust.lapse:
            raise self._denial(self._trust.lapse)

    def passes(self, link: Link) -> bool:
        """Close a link whose peer's capability no longer holds."""
        try:
            self._trust.check(link.remote.chain)
        except Denied as error:
            close = close_frame_for(error)
            link.close(close.reason, close.detail, refusal_of(link.remote.contact, error))
            return False
        return True

    def review(self, links: Iterable[Link]) -> None:
        for link in links:
            if lapse := self._trust.lapse:
                link.close(errors.LEFT, lapse, self._denial(lapse))
            else:
                self.passes(link)

    def error_for(self, link: Link, close: Close) -> Error:
        """The error with which a link fails when its peer has closed it."""
        error, trust = errors.error_for(close.reason, close.detail), self._trust
        if close.reason == errors.REVOKED:
            ours = [each for each in trust.chain.ids if each.hex() == close.detail]
            if not (ours and link.remote.is_host):
                return Refused(f"the peer {link.remote.contact} takes our capability for revoked")
            trust.denounce(ours[0])
            return self._denial(str(Revoked(ours[0])))
        # Or a client could choose the error of every call that is made to it.
        is_hearsay = not (link.remote.is_host or isinstance(error, Unavailable))
        if is_hearsay or (self.as_host and isinstance(error, Denied)):
            return Refused(f"the peer {link.remote.contact} refused us: {error}")
        return error

    def _denial(self, reason: str) -> Error:
        """A client is denied. A host sees a partition instead, which a renewal will heal."""
        return Refused(reason) if self.as_host else Denied(reason)


async def replace_link(owner: LinkOwner, link: Link) -> None:
    """Move to a link with our renewed capability, without failing the calls under way.

    Both sides start new calls on their newest link. Streams that outlast the old link break.
    """
    with trio.move_on_after(_REDIAL_TIMEOUT), contextlib.suppress(Error):
        await owner.connect(link.remote.contact)
    await trio.sleep(_DRAIN_TIME)
    detail = "the link made way for one with a renewed capability"
    link.close(errors.RENEWED, detail, Reset(detail))
