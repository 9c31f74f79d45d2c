import pytest
from hypothesis import given
from hypothesis import strategies as st

from ringway_overlay import codec
from ringway_overlay.access import CLIENT, HOST, INSPECT, MEMBER, SKEW_ALLOWANCE, Chain
from ringway_overlay.access.chain import MAX_GRANTS, MAX_SIZE, Grant
from ringway_overlay.errors import Denied, TooLarge
from ringway_overlay.identity import Identity

KEYS = [Identity(bytes([n]) * 32) for n in range(MAX_GRANTS + 2)]
ROOT = KEYS[0]
KINDS = (HOST, CLIENT, INSPECT, "pub", "sub")

rights = st.lists(st.sampled_from([*KINDS, "pub:a", "sub:a", "sub:b", "host:a"]), max_size=3)


def link(*rights, name="", expires=None):
    return name, rights, expires


def chain_of(*links):
    chain = Chain(ROOT.key)
    for n, fields in enumerate(links):
        chain = chain.extend(KEYS[n], Grant(KEYS[n + 1].key, *fields))
    return chain


@given(st.lists(rights, min_size=1, max_size=4), rights)
def test_delegation_can_only_narrow(earlier, added):
    links = [link(*each) for each in earlier]
    parent, child = chain_of(*links), chain_of(*links, link(*added))
    assert Chain.verify(ROOT.key, bytes(child)) == child
    for kind in KINDS:
        assert parent.allows(kind) or not child.allows(kind)
        assert set(parent.restrictions(kind)) <= set(child.restrictions(kind))


@pytest.mark.parametrize(
    ("right", "allowed"),
    [
        (HOST, set(KINDS)),
        (CLIENT, set(KINDS) - {HOST}),
        ("sub:a.>", {"sub"}),
        ("subscribe", set()),
        ("host:only-on-sundays", set()),
        ("inspect:only-tables", set()),
    ],
)
def test_a_right_allows_just_its_own_kinds(right, allowed):
    chain = chain_of(link(right))
    assert {kind for kind in KINDS if chain.allows(kind)} == allowed
    assert chain.allows(MEMBER)


def test_each_grant_that_limits_a_kind_contributes_its_scopes():
    chain = chain_of(link(HOST), link("sub:a", "sub:b", "pub:c"), link(CLIENT), link("sub:a:x"))
    assert chain.restrictions("sub") == [("a", "b"), ("a:x",)]
    assert chain.restrictions("pub") == [("c",), ()]


def test_a_host_names_freely_but_a_client_can_only_append():
    hosts = link(HOST, name="owner"), link(HOST, name="rack")
    assert chain_of(*hosts).name == "rack"
    alice = link(CLIENT, name="alice")
    assert chain_of(*hosts, alice, link(HOST), link(HOST, name="bob")).name == "alice/bob"


def test_a_chain_expires_with_its_earliest_grant_give_or_take_the_allowance():
    chain = chain_of(link(HOST, expires=1000), link(HOST), link(HOST, expires=5000))
    chain.check_current(1000 + SKEW_ALLOWANCE)
    with pytest.raises(Denied, match="expired at 1970-01-01 00:16:40 UTC"):
        chain.check_current(1001 + SKEW_ALLOWANCE)


def test_no_byte_of_a_chain_can_be_changed_or_cut_off():
    data = bytes(chain_of(link(HOST, name="a"), link("sub:a", expires=1000)))
    for at in range(len(data)):
        for damaged in (data[:at], data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]):
            with pytest.raises(Denied):
                Chain.verify(ROOT.key, damaged)


def test_a_grant_cannot_be_moved_under_a_wider_parent_or_to_another_network():
    narrow = codec.decode(bytes(chain_of(link("sub:a"), link(HOST))), list)
    wide = codec.decode(bytes(chain_of(link(HOST))), list)
    for root, links in [(ROOT, [wide[0], narrow[1]]), (ROOT, narrow[1:]), (KEYS[1], narrow[1:])]:
        with pytest.raises(Denied, match="altered, or is not from this network"):
            Chain.verify(root.key, codec.encode(links))


def test_only_the_holder_can_extend_a_chain():
    with pytest.raises(Denied, match="another key"):
        chain_of(link(HOST)).extend(KEYS[2], Grant(KEYS[2].key, "", (HOST,)))


def test_a_well_signed_grant_with_an_unknown_restriction_is_refused():
    body = codec.encode([KEYS[1].key, "", [HOST], None, "only on Sundays"])
    signature = ROOT.sign(Chain(ROOT.key)._statement(body))
    with pytest.raises(Denied, match="cannot be understood"):
        Chain.verify(ROOT.key, codec.encode([[body, signature]]))


def test_a_chain_has_a_longest_length_and_a_largest_size():
    longest = [link(HOST)] * MAX_GRANTS
    assert Chain.verify(ROOT.key, bytes(chain_of(*longest))).allows(HOST)
    for links in ([*longest, link(HOST)], [link("x" * MAX_SIZE)]):
        with pytest.raises(TooLarge):
            chain_of(*links)
    with pytest.raises(Denied, match="over 8000 bytes"):
        Chain.verify(ROOT.key, bytes(MAX_SIZE + 1))
