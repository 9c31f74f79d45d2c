"""Issuing tickets, with rights that are checked while their issuer can still mend them."""

import re
from collections.abc import Iterable, Mapping, Sequence

from ringway.service import Right
from ringway_overlay.access import CLIENT, HOST, INSPECT, Chain, Credentials, Ticket
from ringway_overlay.errors import BadInput, Denied
from ringway_overlay.identity import Identity
from ringway_overlay.redaction import redact
from ringway_overlay.world.address import is_local

_KEY = re.compile(r"[0-9a-fA-F]{64}")
_MAX_CONTACTS = 16  # addresses in one ticket
_DELEGATIONS_IN_USE = 2  # of a ticket in use: to a machine's key, and from there to a process's


def invite(
    issuer: Credentials,
    kinds: Mapping[str, Right],
    *,
    allow: Iterable[str],
    as_host: bool,
    name: str | None,
    ttl: float | None,
    to: str | None,
    contacts: Sequence[str],
    throwaway: Identity,
    wall_time: float,
) -> Ticket:
    given = list(allow) if isinstance(allow, Iterable) and not isinstance(allow, str) else [allow]
    for text in (*given, name or "", to or ""):
        if not isinstance(text, str):
            raise BadInput(f"a right, a name and a key are text, not {type(text).__name__}")
    rights = [right.strip() for right in given]
    if as_host == bool(rights):
        raise BadInput("a ticket is either for a host or for a list of rights: give one of the two")
    if not isinstance(ttl, int | float | None):
        raise BadInput(f"a ttl is a number of seconds, not {type(ttl).__name__}")
    if HOST in rights:
        raise BadInput("a host has every right: invite it as a host")
    for right in rights or [HOST]:
        _check_right(right, kinds, issuer.chain)
    if to is not None and not _KEY.fullmatch(to := to.strip()):
        raise BadInput("a key is 64 hex digits, from `ringway id` or `peer.key`")
    if name is None:
        name = "host" if as_host else "guest" if issuer.chain.allows(HOST) else ""
    ticket = issuer.invite(
        throwaway if to is None else bytes.fromhex(to),
        rights or [HOST],
        name=name,
        contacts=_worth_naming(contacts),
        expires=issuer.expiry_after(ttl, wall_time),
        serial=throwaway.key,
    )
    ticket.chain.check_room(_DELEGATIONS_IN_USE)
    for kind in kinds.values():
        kind.check_chain(ticket.chain)
    return ticket


def _worth_naming(contacts: Sequence[str]) -> list[str]:
    """A ticket may travel, so it names a loopback address only where there is no other."""
    far = [each for each in contacts if not is_local(each)]
    return list(dict.fromkeys(far or contacts))[:_MAX_CONTACTS]


def _check_right(right: str, kinds: Mapping[str, Right], issuer: Chain) -> None:
    kind, colon, scope = right.partition(":")
    if kind in kinds and colon:
        kinds[kind].check_scope(issuer, scope)
    elif right not in (HOST, INSPECT, CLIENT):
        known = ", ".join(f"{each.kind}:{each.scope}" for each in kinds.values())
        raise BadInput(
            f"{redact(repr(right))} is not a right: there are {known}, {INSPECT} and {CLIENT}"
        )
    elif right != CLIENT and not issuer.allows(right):
        raise Denied(f"the right {right!r} is missing, and so cannot be passed on")
