"""Tickets, chains, revocations and key files.

Each raises only `BadInput` or `Denied`, and one that is accepted can be written and read again.
Nothing is accepted that the proper key did not sign, and no grant widens its chain.
"""

import base64
import contextlib
import hashlib
from collections.abc import Iterator
from enum import IntEnum

from fuzz import fixtures, parts
from ringway.permissions import Permission
from ringway.pubsub import PUB, SUB
from ringway.store import READ, WRITE, rights
from ringway_overlay import codec
from ringway_overlay.access import CLIENT, HOST, INSPECT, Chain, Credentials, Revocation, Ticket
from ringway_overlay.access.chain import LAST_DATE, Grant
from ringway_overlay.errors import BadInput, Denied
from ringway_overlay.identity import Identity, is_signed
from ringway_overlay.routing import geometry_named, geometry_names
from ringway_overlay.world import parse_address

_PREFIX = "ringway1."
_CHECKSUM_SIZE = 4
_ROOT = fixtures.NETWORK.root
_SIGNERS = {identity.key: identity for identity in fixtures.KEYS}
_OVERLAYS = geometry_names()


class Form(IntEnum):
    TICKET = 0
    CONTENT = 1  # of a ticket, which gets its checksum
    CHAIN = 2
    GRANT = 3  # which is signed, to follow the input's earlier ones
    REVOCATION = 4
    KEY_FILE = 5


def run(data: bytes) -> None:
    chain = Chain(_ROOT)
    for form, payload in parts.read(data, list(Form)):
        match form:
            case Form.TICKET:
                _read_ticket(parts.as_text(payload))
            case Form.CONTENT:
                checked = payload + hashlib.sha256(payload).digest()[:_CHECKSUM_SIZE]
                _read_ticket(_PREFIX + base64.urlsafe_b64encode(checked).decode())
            case Form.CHAIN:
                _read_chain(payload)
            case Form.GRANT:
                chain = _follow(chain, payload)
            case Form.REVOCATION:
                _read_revocation(payload)
            case Form.KEY_FILE:
                _read_key_file(payload)


def _read_ticket(text: str) -> None:
    try:
        ticket = Ticket.parse(text)
    except (BadInput, Denied):
        return
    assert Ticket.parse(ticket.encode()).encode() == ticket.encode()
    _use(ticket.chain)
    with contextlib.suppress(BadInput, Denied):
        Credentials.redeem(ticket, *fixtures.KEYS).pass_to(fixtures.KEYS[-1])
    with contextlib.suppress(BadInput):
        if ticket.network.overlay in _OVERLAYS:  # any other is looked for on the disk
            geometry_named(ticket.network.overlay).parameters_type.parse(ticket.network.parameters)
    for contact in ticket.contacts:
        with contextlib.suppress(BadInput):
            parse_address(contact)


def _read_chain(encoded: bytes) -> Chain | None:
    try:
        chain = Chain.verify(_ROOT, encoded)
    except Denied:
        return None
    assert Chain.verify(_ROOT, bytes(chain)) == chain
    _use(chain)
    return chain


def _use(chain: Chain) -> None:
    for depth, signed in enumerate(chain._signed):
        issuer = chain.prefix(depth)
        assert is_signed(issuer.holder, issuer._statement(signed.grant), signed.signature)
    parent = chain.prefix(len(chain.grants) - 1)
    for kind in (HOST, CLIENT, INSPECT, PUB, SUB, READ, WRITE):
        assert parent.allows(kind) or not chain.allows(kind)
    assert parent.tenant is None or chain.name.startswith(parent.name)
    for kind in (PUB, SUB):
        allowed = [Permission.of(each, kind).allows("t.x", {"n": 2}) for each in (chain, parent)]
        assert allowed != [True, False]
    for kind in (READ, WRITE):
        assert rights.allows_some(parent, kind, "t") or not rights.allows_some(chain, kind, "t")
    with contextlib.suppress(Denied):
        chain.check_current(2.0 * LAST_DATE)
        assert chain.expires is None


def _follow(chain: Chain, grant: bytes) -> Chain:
    """The chain with one more grant, if that is accepted. Its issuer then revokes it."""
    if not (issuer := _SIGNERS.get(chain.holder)):
        return chain
    signed = grant, issuer.sign(chain._statement(grant))
    if not (longer := _read_chain(codec.encode([*chain._signed, signed]))):
        return chain
    assert _read_revocation(bytes(Revocation.sign(longer, [issuer])))
    return longer


def _read_revocation(encoded: bytes) -> Revocation | None:
    try:
        revocation = Revocation.verify(_ROOT, encoded)
    except Denied:
        return None
    assert Revocation.verify(_ROOT, bytes(revocation)) == revocation
    assert len(revocation.signer.grants) < len(revocation.target.grants)
    signer = _SIGNERS[revocation.signer.holder]
    assert Revocation.sign(revocation.target, [signer]).signature == revocation.signature
    return revocation


def _read_key_file(content: bytes) -> None:
    try:
        identity = Identity.from_file(content, "the file")
    except BadInput:
        return
    assert Identity.from_file(identity.to_file(), "the file").key == identity.key


def seeds() -> Iterator[bytes]:
    contacts = ["10.0.0.1:7400", "[::1]:7400", "example.org"]
    for issuer, audience in (
        (fixtures.ROOT, fixtures.KEYS[5]),
        (fixtures.A_GUEST, fixtures.KEYS[5].key),
    ):
        ticket = issuer.invite(audience, ["sub:t.>"], name="é", contacts=contacts, serial=b"serial")
        text = ticket.encode()
        content = base64.urlsafe_b64decode(text.removeprefix(_PREFIX) + "==")[:-_CHECKSUM_SIZE]
        yield parts.join((Form.TICKET, text.encode()))
        yield parts.join((Form.CONTENT, content))
        yield parts.join((Form.CHAIN, bytes(ticket.chain)))
        yield parts.join(*((Form.GRANT, codec.encode(each)) for each in ticket.chain.grants))
        yield parts.join((Form.REVOCATION, bytes(Revocation.sign(ticket.chain, [issuer.identity]))))
    yield parts.join((Form.GRANT, codec.encode(Grant(_ROOT, "", (HOST, "read:t/"), LAST_DATE))))
    yield parts.join((Form.KEY_FILE, fixtures.KEYS[0].to_file()))
