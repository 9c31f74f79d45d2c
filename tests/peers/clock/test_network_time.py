import itertools

import pytest
import trio
from hypothesis import given
from hypothesis import strategies as st

from ringway import Unavailable
from ringway.clock import Bounds, median_bounds
from ringway.inspection import Internals
from tests.peers.pubsub.scenarios import on_swarm

DAY = 86_400


async def measure(swarm, peer):
    """The width of an interval, which must have held the true time."""

    def true_time():
        return Internals(peer).endpoint.world.wall_time() - swarm.site(peer).clock_skew

    before, interval, after = true_time(), await peer.network_time(), true_time()
    assert interval.earliest.timestamp() <= after
    assert interval.latest.timestamp() >= before
    return (interval.latest - interval.earliest).total_seconds()


@pytest.mark.parametrize("skews", [(DAY, DAY), (-DAY, -DAY), (DAY, -DAY)])
@on_swarm(5, aged=True)
async def test_two_wrong_clocks_of_five_move_no_interval(swarm, skews):
    client = await swarm.client()
    swarm.site(client).clock_skew = 3 * DAY
    for wrong in itertools.combinations(swarm.peers, 2):
        for host in swarm.peers:
            swarm.site(host).clock_skew = dict(zip(wrong, skews, strict=True)).get(host, 0)
        for peer in [client, *swarm.peers]:
            assert await measure(swarm, peer) < 1
    found = (await swarm.peers[0].health()).clocks_off
    assert found == pytest.approx({h.id: by for h, by in zip(wrong, skews, strict=True)}, abs=1)


@on_swarm(5, aged=True)
async def test_wrong_clocks_widen_the_interval_or_are_refused_once_right_ones_are_gone(swarm):
    (*wrong, right, _, _), client = swarm.peers, await swarm.client()
    for host in wrong:
        swarm.site(host).clock_skew = DAY
    await swarm.kill(*swarm.peers[3:])
    for _ in range(3):  # before and after the others are known to be dead
        assert await measure(swarm, client) == pytest.approx(DAY, abs=2)
        await trio.sleep(15)
    await swarm.kill(right)
    await trio.sleep(15)
    with pytest.raises(Unavailable, match="only 2 of 5 hosts"):
        await client.network_time()


@on_swarm(20, aged=True, live_only=True, loss=0.05)
async def test_a_large_lossy_network_names_every_wrong_clock_and_no_right_one(swarm):
    for host in (wrong := swarm.peers[::3]):
        swarm.site(host).clock_skew = 30
    for peer in swarm.peers[:5]:
        await measure(swarm, peer)
    assert (await swarm.peers[1].health()).clocks_off.keys() == {host.id for host in wrong}


@given(st.data(), st.lists(st.integers(-50, 50), min_size=1, max_size=15))
def test_the_bounds_hold_the_median_whichever_hosts_answer(data, clocks):
    slack = st.integers(0, 9)
    answers = [
        Bounds(clock - data.draw(slack), clock + data.draw(slack))
        for clock in clocks[: data.draw(st.integers(0, len(clocks)))]
    ]
    bounds, ranked = median_bounds(answers, len(clocks)), sorted(clocks)
    assert (bounds is None) == (2 * len(answers) <= len(clocks))
    if bounds:
        assert bounds.low <= ranked[(len(clocks) - 1) // 2]
        assert bounds.high >= ranked[len(clocks) // 2]
