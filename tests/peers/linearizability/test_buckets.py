"""The checker of consistent buckets passes a correct fake, and finds the bugs planted in it."""

import contextlib
import random
from collections import Counter

import pytest
import trio

from ringway import Changed, LockLost, OutcomeUnknown, Unavailable
from ringway.testing import Linearizability
from tests.peers.linearizability.brute_force import bucket_has_order
from tests.peers.linearizability.fakes import FakeLock, entry, record, run
from tests.seeds import seeds_to_search, shifted

BUGS = {
    "stale read": "unordered",
    "lost write": "unordered",
    "torn commit": "unordered",
    "applied twice": "unordered",
    "broken promise": "unordered",
    "ignored condition": "unordered",
    "reused revision": "unordered",
    "listing in two parts": "unordered",
    "listing out of order": "unordered",
    "no fencing": "unordered",
    "refused holder": "unordered",
}
WATCH_BUGS = {
    "watch skips a put": "gap",
    "watch skips a delete": "unordered",
    "watch repeats": "out_of_order",
    "watch invents": "phantom",
}


def kinds(checker):
    return [fault.kind for fault in checker.faults()]


@pytest.mark.parametrize(
    "shape",
    [{}, {"watched": True}, {"stride": 1, "keys": 8}, {"users": 10, "keys": 4, "counters": 0}],
    ids=str,
)
def test_a_long_run_of_a_correct_bucket_passes(shape):
    checker = record(shifted(), calls=2000, unknown=0.07, **shape)
    assert sum(not each.is_known for each in checker.operations) > 60
    assert checker.faults() == []


def test_short_runs_with_many_unknown_outcomes_pass():
    for seed in seeds_to_search(100):
        shape = {"keys": 3, "counters": seed % 2, "watched": seed % 3 == 0}
        assert record(seed, calls=40, users=4, unknown=0.3, **shape).faults() == [], seed


@pytest.mark.parametrize(("bug", "kind"), (BUGS | WATCH_BUGS).items())
def test_a_planted_bug_is_found(bug, kind):
    runs = (
        record(seed, calls=200, bug=bug, watched=bug in WATCH_BUGS) for seed in seeds_to_search()
    )
    assert any(kind in kinds(checker) for checker in runs)


def test_the_checker_agrees_with_brute_force_on_small_histories():
    rng, verdicts = random.Random(shifted()), Counter()
    for seed in seeds_to_search(400):
        shape = {"users": rng.randint(1, 3), "keys": 2, "counters": rng.randint(0, 1), "stride": 2}
        checker = record(seed, calls=7, unknown=0.3, bug=rng.choice([*BUGS]), bug_rate=0.5, **shape)
        expected = bucket_has_order(checker.operations, highest_revision=32)
        assert kinds(checker) == ([] if expected else ["unordered"]), seed
        verdicts[expected] += 1
    assert min(verdicts[True], verdicts[False]) > 30


class Scripted:
    """A bucket that gives one answer to whatever it is asked."""

    name = "b"

    def __init__(self, answer):
        self.answer = answer

    async def get(self, *arguments, **options):
        if self.answer is trio.sleep_forever:
            await trio.sleep_forever()
        if isinstance(self.answer, Exception):
            raise self.answer
        return self.answer

    put = delete = commit = get


def scripted(*calls):
    """Each call is a method, its arguments, its options and its answer. No time passes in most."""

    async def main():
        for method, *arguments, options, answer in calls:
            with contextlib.suppress(Unavailable, Changed, LockLost), trio.move_on_after(1):
                await getattr(checker, method)(Scripted(answer), *arguments, **options)

    checker = Linearizability()
    run(main)
    return checker


def test_a_stale_read_within_one_instant_is_named_with_the_write_that_it_missed():
    checker = scripted(
        ("put", "k", b"old", {}, 1),
        ("put", "k", b"new", {}, 2),
        ("get", "k", {}, entry("k", b"old", 1)),
    )
    (fault,) = checker.faults()
    assert "no place for get('k') -> ('k'=b'old' at revision 1,)" in fault.detail
    assert "put('k', b'new') -> 2" in fault.detail


@pytest.mark.parametrize(
    ("answer", "expected"),
    [(OutcomeUnknown(), []), (trio.sleep_forever, []), (Unavailable(), ["unordered"])],
)
def test_a_failed_write_may_show_later_only_if_its_outcome_was_unknown(answer, expected):
    reads = [("get", "k", {}, None), ("get", "k", {}, entry("k", b"v", 4))]
    assert kinds(scripted(("put", "k", b"v", {}, answer), *reads)) == expected


@pytest.mark.parametrize(("revision", "expected"), [(3, []), (2, ["unordered"])])
def test_an_unknown_delete_explains_a_missing_value_only_if_a_revision_is_free(revision, expected):
    checker = scripted(
        ("put", "k", b"v", {}, 1),
        ("delete", "k", {}, OutcomeUnknown()),
        ("get", "k", {}, None),
        ("put", "other", b"w", {}, revision),
    )
    assert kinds(checker) == expected


@pytest.mark.parametrize(
    ("answer", "expected"),
    [(LockLost(), []), (2, ["unordered"]), (Changed("k", 1, 0), ["unordered"])],
)
def test_a_failed_condition_of_a_later_holder_fences_off_the_earlier(answer, expected):
    old, new = FakeLock("l", 1), FakeLock("l", 2)
    checker = scripted(
        ("put", "k", b"a", {"holding": old}, 1),
        ("put", "k", b"b", {"holding": new, "if_revision": 0}, Changed("k", 1, 0)),
        ("put", "k", b"c", {"holding": old, "if_revision": 1 if answer == 2 else 0}, answer),
    )
    assert kinds(checker) == expected


@pytest.mark.parametrize(("held", "expected"), [(False, []), (True, ["unordered"])])
def test_with_no_later_holder_only_a_lock_that_is_not_held_may_be_lost(held, expected):
    assert (
        kinds(scripted(("get", "k", {"holding": FakeLock("l", 1, held)}, LockLost()))) == expected
    )
