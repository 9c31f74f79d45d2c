"""Raft's safety under random schedules, and proof that those schedules can find a bug."""

import re

import pytest

from tests.seeds import seeds_to_search

from .group import Violation
from .planted import PLANTED
from .schedules import coverage, run_schedule

SAFETY = "safety|completeness|matching|append-only|stale"


def test_every_schedule_is_safe_and_ends_with_an_idle_group():
    first, *others = (coverage(run_schedule(seed)) for seed in seeds_to_search(1000))
    total = sum(others, first)
    assert min(total[each] for each in ("leaders", "changes", "overwritten", "reads")) > 300


@pytest.mark.parametrize("bug", PLANTED)
def test_a_planted_bug_is_caught(bug):
    for seed in seeds_to_search(10_000):
        try:
            run_schedule(seed, **PLANTED[bug])
        except Violation as violation:
            if re.search(SAFETY, str(violation)):
                run_schedule(seed)
                return
    pytest.fail("no schedule shows it")
