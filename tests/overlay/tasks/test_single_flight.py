import pytest
import trio

from ringway_overlay.tasks import EndpointClosed, SingleFlight


async def test_work_goes_on_for_a_later_caller_though_the_first_gave_up(autojump_clock, nursery):
    flight, runs = SingleFlight(nursery.start_soon), []

    async def work():
        runs.append(None)
        await trio.sleep(10)
        return len(runs)

    with trio.move_on_after(1):
        await flight.join("key", work)
    assert await flight.join("key", work) == 1
    assert await flight.join("key", work) == 2


async def test_callers_learn_that_the_owner_of_the_work_has_closed(autojump_clock, nursery):
    async def own(task_status):
        with trio.move_on_after(1):
            async with trio.open_nursery() as owner:
                task_status.started(owner)
                await trio.sleep_forever()

    flight = SingleFlight((await nursery.start(own)).start_soon)
    with pytest.raises(EndpointClosed):
        await flight.join("key", trio.sleep_forever)
