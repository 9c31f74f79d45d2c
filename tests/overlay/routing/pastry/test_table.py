from random import Random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ringway_overlay.errors import BadInput
from ringway_overlay.identity import BITS, SPACE, Id
from ringway_overlay.link import Contact
from ringway_overlay.routing.circle import Circle
from ringway_overlay.routing.pastry import Pastry
from ringway_overlay.routing.pastry.leaves import SIDES, LeafSet, distance
from ringway_overlay.routing.pastry.prefixes import PrefixTable, RowEntry
from ringway_overlay.routing.pastry.table import PastryParameters, PastryState
from tests.seeds import shifted

briefly = settings(max_examples=50)


def at(digits):
    return Id(int(digits.ljust(BITS // 4, "0"), 16))


def host(digits):
    return Contact(at(digits), ())


# Coarse positions, and those just beside them, make for ties, long prefixes and wrapping round.
positions = st.builds(
    lambda coarse, nudge: Id(((coarse << BITS - 8) + nudge) % SPACE),
    st.integers(0, 255),
    st.integers(-2, 2),
)
rings = st.lists(positions.map(lambda id: Contact(id, ())), min_size=1, max_size=40, unique=True)
shapes = st.builds(PastryParameters, b=st.integers(1, 5), leaves=st.sampled_from([4, 6, 16]))


def walk(overlay, start, key):
    path = [None, start]
    while hop := next(overlay.table(path[-1]).next_hops(key, path[-2], ()), None):
        assert hop.id not in path
        path.append(hop.id)
    return path[1:]


@briefly
@given(rings, positions)
def test_no_two_hosts_are_equally_far_from_a_key(hosts, key):
    assert len({Pastry.distance(key, each) for each in hosts}) == len(hosts)


@briefly
@given(rings, shapes)
def test_a_leaf_set_is_exact_in_whatever_order_it_meets_the_hosts(hosts, shape):
    leaves = LeafSet(hosts[0].id, shape.leaves)
    for each in hosts:
        leaves.add(each)
    for side in SIDES:
        assert leaves.side(side) == Circle(hosts).beside(hosts[0].id, side, shape.leaves // 2)


@briefly
@given(rings)
def test_the_shares_of_all_hosts_make_up_the_ring(hosts):
    assert sum(LeafSet(each.id, 4, hosts).share() for each in hosts) == pytest.approx(1)


@briefly
@given(rings, shapes, positions)
def test_a_lookup_ends_at_the_closest_host_and_every_choice_is_progress(hosts, shape, key):
    overlay = Pastry.converged(hosts, shape, Random(shifted(1)))
    path = walk(overlay, hosts[0].id, key)
    assert path[-1] == overlay.owner(key) == min(hosts, key=lambda h: distance(key, h.id)).id
    for previous, here in zip([None, *path], path, strict=False):
        state = overlay.table(here)
        for hop in state.next_hops(key, previous, ()):
            assert state.progress(key, hop.id, here) < state.progress(key, here, previous)


@pytest.mark.parametrize("b", [1, 2, 4])
def test_following_the_most_progress_among_all_referrals_ends_at_the_owner(b):
    random = Random(shifted(1))
    hosts = [Contact(Id(random.getrandbits(BITS)), ()) for _ in range(40)]
    overlay = Pastry.converged(hosts, PastryParameters(b=b, leaves=4), random)
    for start in hosts * 10:
        key, previous, here = Id(random.getrandbits(BITS)), None, overlay.table(start.id)
        while hops := list(here.next_hops(key, previous, ())):
            progress, best = min((here.progress(key, hop.id, here.me), hop.id) for hop in hops)
            assert progress < here.progress(key, here.me, previous)
            previous, here = here.me, overlay.table(best)
        assert here.me == overlay.owner(key)


@briefly
@given(rings, shapes, positions, st.data())
def test_a_host_claims_a_key_only_if_it_knows_no_closer_live_one(hosts, shape, key, data):
    state = Pastry.converged(hosts, shape, Random(shifted(1))).table(hosts[0].id)
    dead = {each.id for each in data.draw(st.lists(st.sampled_from(hosts)))}
    hops = [each.id for each in state.next_hops(key, None, dead)]
    living = [each.id for each in state.hosts() if each.id not in dead]
    assert set(hops) <= set(living)
    assert bool(hops) == any(distance(key, each) < distance(key, state.me) for each in living)


def test_a_lookup_that_a_leaf_set_sent_across_a_boundary_is_not_sent_back():
    state = PastryState(at("802"), PastryParameters(leaves=4))
    state.leaves = LeafSet(state.me, 4, map(host, ["800", "801", "803", "804"]))
    state.prefixes.offer(RowEntry(host("7f0")))
    assert next(state.next_hops(at("7ff"), None, ())) == host("7f0")
    assert list(state.next_hops(at("7ff"), at("7f0"), ())) == [host("800"), host("801")]


def test_a_slot_keeps_its_nearest_host_and_hearsay_displaces_no_measurement():
    table = PrefixTable(at("0"), b=4)
    assert table.offer(RowEntry(host("a1"), 0.05))
    assert table.offer(RowEntry(host("a2"), 0.04, measured=True))
    assert not table.offer(RowEntry(host("a3"), 0.01))
    assert table.promise(RowEntry(host("a3"), 0.01)) > table.promise(RowEntry(host("a3"), 0.2)) == 0
    assert not table.offer(RowEntry(host("a3"), 0.06, measured=True))
    assert table.offer(RowEntry(host("a4"), 0.02, measured=True))
    assert list(table) == [host("a4")]


def test_ideal_tables_of_a_thousand_hosts_take_about_two_and_a_half_hops():
    random = Random(shifted(1))
    hosts = [Contact(Id(random.getrandbits(BITS)), ()) for _ in range(1000)]
    overlay = Pastry.converged(hosts, PastryParameters(), random)
    hops = [len(walk(overlay, each.id, Id(random.getrandbits(BITS)))) - 1 for each in hosts[:400]]
    assert sum(hops) / len(hops) == pytest.approx(2.46, rel=0.05)


@pytest.mark.parametrize("setting", [{"b": 0}, {"b": 9}, {"leaves": 2}, {"leaves": 7}])
def test_settings_that_cannot_work_are_refused(setting):
    with pytest.raises(BadInput):
        PastryParameters.parse(setting)
