"""The checker of locks, on grants that the tests hand out themselves."""

import contextlib

import pytest

from ringway.testing import Exclusion
from tests.peers.linearizability.fakes import FakeLock, run


def kinds(scenario):
    async def main():
        await scenario(holding, checker)

    def holding(fence, *, name="l", held=True, **options):
        return checker.holding(contextlib.nullcontext(FakeLock(name, fence, held)), **options)

    checker = Exclusion()
    run(main)
    return [fault.kind for fault in checker.faults()]


@pytest.mark.parametrize(
    ("holders", "expected"),
    [
        ([{}, {}], ["overlap"]),
        ([{}, {"name": "other"}], []),
        ([{"held": False}, {}], []),
        ([{"shared": True}] * 3, []),
        ([{"shared": True}, {}], ["overlap"]),
        ([{}, {"shared": True}], ["overlap"]),
        ([{"limit": 2}] * 2, []),
        ([{"limit": 2}] * 3, ["overlap"]),
    ],
)
def test_no_more_may_hold_at_once_than_the_lock_allows(holders, expected):
    async def scenario(holding, checker):
        async with contextlib.AsyncExitStack() as stack:
            for fence, options in enumerate(holders, 1):
                await stack.enter_async_context(holding(fence, **options))

    assert kinds(scenario) == expected


def test_a_look_catches_a_lost_lock_that_is_held_again():
    async def scenario(holding, checker):
        async with holding(1, held=False) as old, holding(2):
            old.held = True
            checker.look()
            old.held = False

    assert kinds(scenario) == ["overlap"]


@pytest.mark.parametrize("limit", [1, 3])
@pytest.mark.parametrize(
    ("fence", "expected"), [(6, []), (5, ["reused_fence"]), (4, ["fence_order"])]
)
def test_fences_rise_from_grant_to_grant(limit, fence, expected):
    async def scenario(holding, checker):
        for each in 5, fence:
            async with holding(each, limit=limit):
                pass

    assert kinds(scenario) == expected


@pytest.mark.parametrize(
    ("limit", "held", "expected"), [(1, True, ["fence_order"]), (1, False, []), (2, True, [])]
)
def test_news_of_an_earlier_grant_may_come_late_unless_it_is_exclusive_and_held(
    limit, held, expected
):
    async def scenario(holding, checker):
        @contextlib.asynccontextmanager
        async def overtaken():
            async with holding(2, limit=limit):
                pass
            yield FakeLock("l", 1, held)

        async with checker.holding(overtaken(), limit=limit):
            pass

    assert kinds(scenario) == expected
