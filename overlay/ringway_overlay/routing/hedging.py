"""Getting one answer from any of several hosts: the next is asked when the others are overdue."""

from collections.abc import Awaitable, Callable, Hashable, Sequence
from random import Random
from typing import TypeVar

import trio

from ringway_overlay.errors import Error, Unavailable
from ringway_overlay.link import OnOverdue, Refused, Unreachable
from ringway_overlay.tasks import FanOut, jittered, open_background

Choice = TypeVar("Choice", bound=Hashable)
T = TypeVar("T")

_ADDRESS_RETRY_INTERVAL = 0.5
_TIMEOUT_AFTER_REFUSAL = 2.0  # for the other addresses, of which one may still accept us


class AllUnreachable(Unavailable):
    """Every choice was unreachable."""


async def first_answer(
    choices: Callable[[], Sequence[Choice]],
    attempt: Callable[[Choice, OnOverdue], Awaitable[T]],
    *,
    at_once: int,
) -> T | None:
    """Return the first answer from any choice, or None as soon as there are no choices.

    The choices are read again whenever an attempt fails or is overdue. An unreachable choice is
    passed over. Any other error is raised, once no other attempt is under way.
    """
    tried: set[Choice] = set()
    async with open_background() as nursery:
        fan_out = FanOut(nursery.start_soon, attempt, ignore=Unreachable)
        while not fan_out.answers:
            if not (remaining := choices()):
                return None
            if not (fan_out.prompt or fan_out.errors) and len(fan_out.pending) < at_once:
                for choice in remaining:
                    if choice not in tried:
                        tried.add(choice)
                        fan_out.ask(choice)
                        break
            if not fan_out.pending:
                raise (fan_out.errors or [AllUnreachable("no host could be reached")])[-1]
            await fan_out.changed()
    return next(iter(fan_out.answers.values()))


async def first_address(
    random: Random,
    addresses: Callable[[], Sequence[str]],
    attempt: Callable[[str, OnOverdue], Awaitable[T]],
) -> T:
    """Return the first answer or refusal from any address, however long that takes.

    An address that fails is tried again, since its host may be starting. If a host refuses our
    capability, or we refuse the host's, the other addresses get a little longer, and then that
    refusal is raised.
    """
    refused: list[Refused] = []

    async def keep_trying(address: str, on_overdue: OnOverdue) -> T | Error:
        while True:
            try:
                return await attempt(address, on_overdue)
            except Unreachable as error:
                if isinstance(error, Refused) and not refused:
                    refused.append(error)
                    timeout.deadline = trio.current_time() + _TIMEOUT_AFTER_REFUSAL
                on_overdue()
                await trio.sleep(jittered(random, _ADDRESS_RETRY_INTERVAL))
            except Error as refusal:
                return refusal

    with trio.CancelScope() as timeout:
        answer = await first_answer(addresses, keep_trying, at_once=len(addresses()))
    if timeout.cancelled_caught:
        raise refused[0]
    assert answer is not None, "there is always an address"
    if isinstance(answer, Error):
        raise answer
    return answer
