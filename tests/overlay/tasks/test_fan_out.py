import trio

from ringway_overlay.errors import Denied, Unavailable
from ringway_overlay.tasks import FanOut


async def request(target, on_overdue):
    await trio.sleep(1)
    if isinstance(target, Exception):
        raise target
    if target == "slow":
        on_overdue()
        await trio.sleep(10)
    return target.upper()


async def test_an_overdue_request_stays_under_way_while_another_is_answered(autojump_clock):
    async with trio.open_nursery() as nursery:
        fan_out = FanOut(nursery.start_soon, request, ignore=Unavailable)
        targets = iter(["slow", "quick", "spare"])
        while not fan_out.answers:
            if not fan_out.prompt:
                fan_out.ask(next(targets))
            await fan_out.changed()
        assert (list(fan_out.pending), fan_out.prompt) == (["slow"], set())
    assert list(fan_out.answers.items()) == [("quick", "QUICK"), ("slow", "SLOW")]


async def test_errors_are_kept_unless_they_are_of_the_kind_to_ignore(autojump_clock):
    denied = Denied()
    async with trio.open_nursery() as nursery:
        fan_out = FanOut(nursery.start_soon, request, ignore=Unavailable)
        fan_out.ask(Unavailable())
        fan_out.ask(denied)
        while fan_out.pending:
            await fan_out.changed()
    assert (fan_out.answers, fan_out.errors, fan_out.prompt) == ({}, [denied], set())


async def test_requests_that_are_no_longer_needed_get_a_time_to_finish(autojump_clock):
    async with trio.open_nursery() as nursery:
        fan_out = FanOut(nursery.start_soon, request, ignore=Unavailable)
        fan_out.ask("slow")
        fan_out.ask("quick")
        fan_out.cancel_after(5)
    assert (fan_out.answers, fan_out.pending) == ({"quick": "QUICK"}, {})
