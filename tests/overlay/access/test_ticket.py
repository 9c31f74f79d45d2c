import math
import textwrap
import traceback

import pytest

from ringway_overlay.access import CLIENT, HOST, Credentials, Network, Ticket
from ringway_overlay.errors import BadInput, Denied
from ringway_overlay.identity import Identity

# Frozen: a ticket that was once issued must always open.
TICKET_1 = (
    "ringway1.hIRYIFtkicnH_Q3PUFRefBZIhu9ASR7AbH8bEjBBeX6BF1NeZWZsZWV0ZWNob3JkompzdWNjZXNzb3JzC"
    "Gdyb3V0aW5naWl0ZXJhdGl2ZYFtMTAuMC4wLjU6NzQwMFiCgYJYPIRYIC3wQSXwAVr7R86FOu-HcglP-UmMFMsbnhK"
    "XPCkn2g-mZWFsaWNlgWxzdWI6cXVha2VzLj4adzWUAFhABBko3H4tNBuFNKjghmhtvtyuT4NdL5lOqnbFAgIPkP5to"
    "2YQgY-COBhlOHUAgwl7U4LKqzkwIGwYtGAWYzLrAlggYmJiYmJiYmJiYmJiYmJiYmJiYmJiYmJiYmJiYmJiYmJjT85"
    "_"
)
ITS_NETWORK = "c0742a797bd5374378f26a371f35e61b32c0d0cc8fc9b76f5c3ee1949a61555a"

ROOT, BEARER, MACHINE = (Identity(letter * 32) for letter in (b"r", b"b", b"m"))
FOUNDER = Credentials.of_root(Network(ROOT.key, "fleet", "chord", {}), ROOT)


def holder(right, expires=None):
    return Credentials.redeem(FOUNDER.invite(BEARER, [right], name="alice", expires=expires))


def test_a_version_1_ticket_always_opens():
    ticket = Ticket.parse(TICKET_1)
    network, chain = ticket.network, ticket.chain
    assert (network.id.hex(), network.name, network.overlay) == (ITS_NETWORK, "fleet", "chord")
    assert network.parameters == {"successors": 8, "routing": "iterative"}
    assert ticket.contacts == ("10.0.0.5:7400",)
    assert (chain.name, chain.expires) == ("alice", 2_000_000_000)
    assert chain.restrictions("sub") == [("quakes.>",)]
    assert Credentials.redeem(ticket).identity.key == BEARER.key


@pytest.mark.parametrize(
    "text",
    [
        f"\ufeff{TICKET_1}\r\n",
        f'"{TICKET_1}"',
        f"<{TICKET_1}>",
        textwrap.fill(TICKET_1, 60),
        textwrap.indent(textwrap.fill(TICKET_1, 60), "> "),
    ],
    ids=["saved", "quoted", "bracketed", "wrapped", "replied to"],
)
def test_a_ticket_survives_being_mailed(text):
    assert Ticket.parse(text).encode() == TICKET_1


def test_a_ticket_that_is_cut_or_changed_anywhere_is_called_damaged():
    for at in range(len("ringway1."), len(TICKET_1) - 1):
        head, tail = TICKET_1[:at], TICKET_1[at + 1 :]
        other = "B" if TICKET_1[at] == "A" else "A"
        for text in (head, head + tail, head + other + tail, head + "\udcff" + tail):
            with pytest.raises(BadInput, match="damaged"):
                Ticket.parse(text)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (TICKET_1[1:], "not a ticket"),
        (TICKET_1[:-5], "damaged"),
        (TICKET_1.replace("ringway1", "ringway2"), "format 2, which needs a newer Ringway"),
    ],
    ids=["headless", "cut", "newer"],
)
def test_an_error_says_what_is_wrong_without_repeating_the_ticket(text, message):
    with pytest.raises(BadInput, match=message) as caught:
        Ticket.parse(text)
    report = "".join(traceback.format_exception(caught.value))
    assert not any(text[at : at + 12] in report for at in range(len(text) - 12))


def test_no_repr_shows_a_secret():
    ticket = Ticket.parse(TICKET_1)
    shown = repr([ticket, Credentials.redeem(ticket), FOUNDER])
    for seed in (BEARER.seed, ROOT.seed):
        assert seed.decode() not in shown
        assert seed.hex() not in shown


def test_a_ticket_for_a_named_key_carries_no_secret_and_serves_no_other_key():
    ticket = Ticket.parse(FOUNDER.invite(MACHINE.key, [HOST], name="").encode())
    assert ticket.bearer is None
    assert Credentials.redeem(ticket, BEARER, MACHINE).identity is MACHINE
    with pytest.raises(Denied, match="another machine's key"):
        Credentials.redeem(ticket, BEARER)


def test_only_the_root_key_founds_a_network():
    with pytest.raises(Denied, match="not the root key of the network fleet"):
        Credentials.of_root(FOUNDER.network, MACHINE)


@pytest.mark.parametrize("right", [HOST, CLIENT, "sub:a"])
def test_passing_credentials_to_another_key_keeps_rights_name_and_expiry(right):
    before = holder(right, expires=1000).chain
    after = holder(right, expires=1000).pass_to(MACHINE).chain
    assert (after.holder, after.name, after.expires) == (MACHINE.key, "alice", 1000)
    for kind in (HOST, "sub", "pub"):
        assert after.allows(kind) == before.allows(kind)
    assert after.restrictions("sub") == before.restrictions("sub")


@pytest.mark.parametrize("name", ["a/b", "x" * 65, "\x1b[2J"])
def test_a_name_that_could_mislead_is_refused(name):
    with pytest.raises(BadInput, match="a name is"):
        FOUNDER.invite(BEARER, [CLIENT], name=name)


def test_a_ticket_cannot_outlast_its_issuer():
    issuer = holder(HOST, expires=1000)
    assert issuer.expiry_after(None, 500) is None
    assert issuer.expiry_after(500, 500) == 1000
    with pytest.raises(BadInput, match="outlasts"):
        issuer.expiry_after(501, 500)
    with pytest.raises(Denied, match="expired"):
        issuer.expiry_after(None, 2000)


@pytest.mark.parametrize("ttl", [0, -1, 1e12, math.inf, math.nan])
def test_a_senseless_ttl_is_refused(ttl):
    with pytest.raises(BadInput, match="above zero"):
        FOUNDER.expiry_after(ttl, 500)
