"""No sequence of delegations allows what its parent does not, as the services read a chain."""

import contextlib

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from ringway import BadInput, Denied
from ringway.content import Pattern
from ringway.network import invitations
from ringway.peer import RIGHTS
from ringway.permissions import Permission
from ringway.pubsub import PUB, SUB
from ringway.store import READ, WRITE, rights
from ringway_overlay import codec
from ringway_overlay.access import (
    CLIENT,
    HOST,
    INSPECT,
    SKEW_ALLOWANCE,
    Chain,
    Credentials,
    Network,
)
from ringway_overlay.access.chain import Grant, _SignedGrant
from ringway_overlay.identity import Identity

ROOT, *KEYS = [Identity(bytes([n]) * 32) for n in range(8)]
FOUNDER = Credentials.of_root(Network(ROOT.key, "test", "chord", {}), ROOT)
NOW = 1_000

PATTERNS = [">", "*", "a", "a.>", "a.*", "*.x", "a.x", "a.y", "a.x.>", "b.x"]
FILTERS = ["", "", " where n > 1", " where n < 3", " where NOT n = 2", " where n IS NULL"]
EVENTS = [
    (subject, attributes)
    for subject in ["a", "a.x", "a.y", "a.x.z", "b.x"]
    for attributes in [{}, {"n": 1}, {"n": 2}, {"n": 3}, {"n": "2"}]
]
PLACES = [(bucket, key) for bucket in ["b", "bb"] for key in ["", "k", "k/", "k/1", "l"]]
MOMENTS = [NOW + SKEW_ALLOWANCE + seconds for seconds in (-1, 5, 50, 500, 10**9)]


def joined(*parts):
    return st.tuples(*map(st.sampled_from, parts)).map("".join)


proper_rights = st.one_of(
    st.sampled_from([CLIENT, INSPECT]),
    joined(["pub:", "sub:"], PATTERNS, FILTERS),
    joined(["read:", "write:"], ["b", "bb"], ["", "/", "/k", "/k/", "/l"]),
)
any_rights = st.one_of(
    proper_rights,
    st.sampled_from([HOST, CLIENT, PUB, SUB, READ, WRITE, "member", "", "*"]),
    joined([HOST, CLIENT, INSPECT, PUB, READ], [":"], ["", "/", ">", "> where (", "b/../bb"]),
    st.text(max_size=8),
)
names = st.sampled_from(["", "alice", "bob", "/bob", "../bob", "\rbob"]) | st.text(max_size=4)
ttls = st.sampled_from([None, None, 1, 10, 100, 10**6])


def by_invite(issuer, key, allow, name, ttl):
    ticket = invitations.invite(
        issuer,
        RIGHTS,
        allow=allow,
        as_host=not allow,
        name=name,
        ttl=ttl,
        to=None,
        contacts=(),
        throwaway=key,
        wall_time=NOW,
    )
    return bytes(ticket.chain)


def by_hand(issuer, key, allow, name, ttl):
    body = codec.encode(Grant(key.key, name, tuple(allow), ttl and NOW + ttl))
    link = _SignedGrant(body, issuer.identity.sign(issuer.chain._statement(body)))
    return codec.encode([*issuer.chain._signed, link])


steps = st.one_of(
    st.tuples(st.just(by_invite), st.lists(proper_rights, max_size=4), names, ttls),
    st.tuples(st.just(by_hand), st.lists(any_rights, max_size=6), names, ttls),
)


def delegate(issuer, sign, *details):
    """As any other peer would come to see it."""
    key = KEYS[len(issuer.chain.grants)]
    return Credentials(issuer.network, key, Chain.verify(ROOT.key, sign(issuer, key, *details)))


def actions(chain):
    allowed = {(kind,) for kind in (HOST, INSPECT, PUB, SUB, READ, WRITE) if chain.allows(kind)}
    for kind in (PUB, SUB):
        may = Permission.of(chain, kind)
        allowed |= {(kind, "event", repr(each)) for each in EVENTS if may.allows(*each)}
        allowed |= {(kind, each) for each in PATTERNS if may.allows_pattern(Pattern.parse(each))}
    for kind in (READ, WRITE):
        allowed |= {(kind, *place) for place in PLACES if rights.allows(chain, kind, *place)}
        allowed |= {(kind, name) for name, _ in PLACES if rights.allows_some(chain, kind, name)}
    for moment in MOMENTS:
        with contextlib.suppress(Denied):
            chain.check_current(moment)
            allowed.add(("at", moment))
    return allowed


@settings(max_examples=300)
@given(st.lists(steps, min_size=2, max_size=len(KEYS)))
@example([(by_invite, ["sub:a.> where n > 1"], "alice", 10), (by_hand, [HOST], "bob", 10**6)])
@example([(by_invite, ["read:b/k"], "", None), (by_hand, [HOST], "", 1), (by_hand, [], "bob", 1)])
@example([(by_invite, ["pub:a.x"], "alice", None), (by_hand, [PUB], "\rbob", None)])
def test_no_delegation_allows_what_its_parent_does_not(sequence):
    parent = FOUNDER
    for step in sequence:
        try:
            child = delegate(parent, *step)
        except (BadInput, Denied):
            continue
        assert actions(child.chain) <= actions(parent.chain)
        if not parent.chain.allows(HOST):
            assert f"{child.chain.name}/".startswith(f"{parent.chain.name}/")
        assert not set(child.chain.name) & set("\r\n\b\x1b")
        parent = child


@given(st.lists(proper_rights, min_size=1, max_size=3), ttls)
def test_passing_on_the_same_rights_loses_none_of_them(allow, ttl):
    parent = delegate(FOUNDER, by_invite, allow, "alice", ttl)
    child = delegate(parent, by_invite, allow, "script", None)
    assert actions(child.chain) == actions(parent.chain)
    assert set() < actions(child.chain) < actions(FOUNDER.chain)


@pytest.mark.parametrize("name", ["a/b", "x\n", "\x1b[2Kbob", "\u202ebob", "\u2028", "x" * 65])
def test_a_name_that_invite_would_refuse_cannot_be_signed_by_hand(name):
    alice = delegate(FOUNDER, by_invite, [CLIENT], "alice", None)
    with pytest.raises(Denied, match="cannot be understood"):
        delegate(alice, by_hand, [CLIENT], name, None)
