"""Holding links to what a peer trusts, as that changes, and what a refusal means to each side.

Only a host can tell a client that it is denied. Any other refusal leaves the other peer merely out
of reach: one wrong clock, or one lying client, must not stop those that it talks to.

Moving links over to a renewed capability, without failing the calls that are under way.
"""

import contextlib
from collections.abc import Awaitable, Callable, Iterable

import trio

from ringway_overlay.access import Revoked, Trust
from ringway_overlay.errors import Denied, Error, Unavailable
from ringway_overlay.link.contact import Contact
from ringway_overlay.link.errors import (
    LEFT,
    RENEWED,
    REVOKED,
    PeerRevoked,
    Refused,
    Reset,
    error_for,
    reason_for,
)
from ringway_overlay.link.link import Link
from ringway_overlay.link.transport.frames import Close, clip


def close_frame_for(error: Denied) -> Close:
    """What a peer is told when we refuse it."""
    if isinstance(error, Revoked):
        return Close(REVOKED, error.grant.hex())
    return Close(reason_for(error), clip(str(error)))


def refusal_of(peer: object, error: Denied) -> Refused:
    """What our own callers are told."""
    kind = PeerRevoked if isinstance(error, Revoked) else Refused
    return kind(f"the peer {peer} was refused: {error}")


class Authorizer:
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
            notice = close_frame_for(error)
            link.close(notice.reason, notice.detail, refusal_of(link.remote.contact, error))
            return False
        return True

    def review(self, links: Iterable[Link]) -> None:
        for link in links:
            if lapse := self._trust.lapse:
                link.close(LEFT, lapse, self._denial(lapse))
            else:
                self.passes(link)

    def error_for(self, link: Link, close: Close) -> Error:
        """Why a link has failed that its peer closed."""
        error, trust = error_for(close.reason, close.detail), self._trust
        if close.reason == REVOKED:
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
        """To a host's upkeep it is a partition, which a renewal will heal."""
        return Refused(reason) if self.as_host else Denied(reason)


_REDIAL_TIMEOUT = 3.0
_DRAIN_TIME = 5.0


async def replace_link(link: Link, connect: Callable[[Contact], Awaitable[Link]]) -> None:
    """Both sides start new calls on their newest link. Streams that outlast the old one break."""
    with trio.move_on_after(_REDIAL_TIMEOUT), contextlib.suppress(Error):
        await connect(link.remote.contact)
    await trio.sleep(_DRAIN_TIME)
    detail = "the link made way for one with a renewed capability"
    link.close(RENEWED, detail, Reset(detail))
