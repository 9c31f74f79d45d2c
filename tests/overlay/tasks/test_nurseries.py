import functools
import gc
import weakref

import pytest
import trio
import trio.testing

from ringway_overlay.errors import Denied, Unavailable
from ringway_overlay.tasks import Signal, concurrently, for_each, open_background, open_nursery
from ringway_overlay.world.timers import Timers


async def fail(error):
    raise error


async def run_all(*errors):
    async with open_nursery() as nursery:
        for error in errors:
            nursery.start_soon(fail, error)


async def test_a_lone_exception_leaves_a_nursery_as_itself():
    with pytest.raises(KeyError) as caught:
        await run_all(KeyError())
    assert caught.value.__context__ is None


async def test_an_exception_that_has_left_a_nursery_does_not_wait_for_the_collector():
    async def deny():
        raise Denied

    async def catch():
        try:
            async with open_nursery() as nursery:
                nursery.start_soon(deny)
        except Denied as error:
            return weakref.ref(error)

    gc.disable()
    try:
        assert (await catch())() is None
    finally:
        gc.enable()


async def test_one_of_our_errors_stands_for_several_but_a_bug_is_never_hidden():
    with pytest.raises((Denied, Unavailable)):
        await run_all(Denied(), Unavailable())
    with pytest.RaisesGroup(Denied, KeyError):
        await run_all(Denied(), KeyError())


async def test_an_error_that_meets_a_cancellation_still_leaves_as_itself():
    async def fail_while_waiting():
        async with open_nursery() as nursery:
            nursery.start_soon(fail, Denied())
            await trio.sleep_forever()

    with pytest.raises(Denied), trio.move_on_after(0):
        await fail_while_waiting()


async def test_background_tasks_end_with_their_block_or_with_a_cancellation():
    async with open_background() as nursery:
        nursery.start_soon(trio.sleep_forever)
    with trio.move_on_after(0) as scope:
        async with open_background() as nursery:
            nursery.start_soon(trio.sleep_forever)
            await trio.sleep_forever()
    assert scope.cancelled_caught


async def test_a_signal_wakes_all_who_wait_and_is_not_remembered(autojump_clock):
    signal = Signal()
    async with trio.open_nursery() as nursery:
        for _ in range(2):
            nursery.start_soon(signal.wait)
        await trio.testing.wait_all_tasks_blocked()
        signal.notify()
    await signal.wait_at_most(5)
    assert trio.current_time() == 5


async def test_timers_fire_in_order_and_never_early(autojump_clock, nursery):
    timers, fired = Timers(tick=0.5), []
    nursery.start_soon(timers.run)
    for name, when in [("last", 9), ("first", 1.1), ("second", 1.2), ("overdue", -1)]:
        await trio.testing.wait_all_tasks_blocked()
        timers.call_at(when, lambda name: fired.append((name, trio.current_time())), name)
    await trio.sleep(10)
    assert fired == [("overdue", 0), ("first", 1.5), ("second", 1.5), ("last", 9)]


async def test_withdrawing_timers_leaves_the_others_on_time(autojump_clock, nursery):
    def note(name):
        fired.append((name, trio.current_time()))

    timers, fired = Timers(tick=0.5), []
    nursery.start_soon(timers.run)
    for when in (1.1, 1.2, 2, 3, 4, 5):
        timers.call_at(when, note, when)
    await trio.testing.wait_all_tasks_blocked()
    for when in (2, 4, 1.1, 1.2, 1.2):
        timers.withdraw(when, note, when)
    timers.call_at(4, note, "again")
    await trio.sleep(10)
    assert fired == [(3, 3), ("again", 4), (5, 5)]


async def test_steps_and_items_run_side_by_side_and_all_are_awaited(autojump_clock):
    await for_each([1, 3, 2], trio.sleep)
    assert trio.current_time() == 3
    await concurrently([functools.partial(trio.sleep, 2)] * 3)
    assert trio.current_time() == 5


async def test_an_error_for_one_item_is_raised_as_itself():
    with pytest.raises(Denied):
        await for_each([Denied("no")], fail)
