"""When a host loses interest in a rumour, and how little it keeps in mind."""

import statistics
from random import Random

from ringway.store.gossip import RumourPolicy
from ringway.store.gossip.hot_rumours import MAX_FAILURES, MAX_WRITES, HotRumours
from ringway.store.gossip.protocol import MAX_INLINE_WRITE, Rumour
from ringway.store.shard import Change, Write, covers, joined
from tests.seeds import shifted

WRITER = bytes(8)


def rumour(counter=1, value=b"v", ttl=None):
    return Rumour.of("b", Write(WRITER, counter, {}, (Change("k", value, ttl=ttl),)))


def one_hot(seed=1):
    hot_list = HotRumours(Random(shifted(seed)))
    hot_list.add(rumour())
    return hot_list, *hot_list


def tellings_until_cold(policy, feedback, seed=1):
    hot_list, hot = one_hot(seed)
    for count, needed in enumerate(feedback, 1):
        hot_list.told(hot, policy, needed=needed)
        if not hot_list:
            return count
    return None


def test_a_counter_counts_vain_tellings_unless_it_is_blind():
    feedback = [True, False, True, True, False, False]
    assert tellings_until_cold(RumourPolicy(k=2), feedback) == 5
    assert tellings_until_cold(RumourPolicy(k=2, blind=True), feedback) == 2


def test_a_coin_lasts_k_tellings_on_average():
    lives = [
        tellings_until_cold(RumourPolicy(coin=True, k=4), [False] * 99, n) for n in range(1000)
    ]
    assert min(lives) == 1
    assert 3.7 < statistics.fmean(lives) < 4.3
    assert tellings_until_cold(RumourPolicy(coin=True, k=1), [True] * 99) is None


def test_the_polls_of_a_round_count_once_and_a_useful_one_renews_interest():
    hot_list, hot = one_hot()
    for polls, wanted in [(5, False), (0, False), (2, True), (1, False), (1, False)]:
        assert hot_list
        hot.polls, hot.wanted = polls, wanted
        hot_list.judge_polls(RumourPolicy("pull", k=2))
    assert not hot_list


def test_a_rumour_that_nobody_can_take_is_given_up():
    hot_list, hot = one_hot()
    for _ in range(MAX_FAILURES):
        assert hot_list
        hot_list.failed(hot)
    assert not hot_list


def test_only_small_writes_that_never_expire_are_carried():
    assert rumour().write
    for bare in rumour(value=bytes(MAX_INLINE_WRITE)), rumour(ttl=5):
        assert (bare.write, bare.vector) == (None, {WRITER: 1})


def test_a_burst_is_folded_and_none_of_it_forgotten():
    hot_list = HotRumours(Random(shifted(1)))
    for counter in range(1, 1001):
        hot_list.add(rumour(counter, ttl=None if counter % 50 else 1))
        assert len(hot_list) <= MAX_WRITES + 1
        spoken_of = {}
        for hot in hot_list:
            spoken_of = joined(spoken_of, hot.rumour.vector)
        assert covers(spoken_of, {WRITER: counter})
