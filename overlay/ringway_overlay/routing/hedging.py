"""Trying the next best choice whenever the present ones are overdue."""

from collections.abc import Awaitable, Callable, Hashable, Sequence
from random import Random
from typing import TypeVar

import trio

from ringway_overlay.errors import Error, Unavailable
from ringway_overlay.link import OnOverdue, Refused, Unreachable
from ringway_overlay.tasks import Backoff, EndpointClosed, FanOut, jittered, open_background

Choice = TypeVar("Choice", bound=Hashable)
T = TypeVar("T")

_ADDRESS_RETRY_INTERVAL = 0.5
_TIMEOUT_AFTER_REFUSAL = 2.0


class AllUnreachable(Unavailable):
    """Every choice was unreachable."""


async def first_answer(
    choices: Callable[[], Sequence[Choice]],
    attempt: Callable[[Choice, OnOverdue], Awaitable[T]],
    *,
    at_once: int,
) -> T | None:
    """Return the first answer from any choice, or None as soon as there are no choices.

    The choices are read again after each setback. An unreachable one is passed over; any other
    error is final, once no other attempt is under way.
    """
    tried: set[Choice] = set()
    async with open_background() as nursery:
        fan_out = FanOut(nursery.start_soon, attempt, ignore=Unreachable)
        while not fan_out.answers:
            if not (remaining := choices()):
                return None
            untried = [choice for choice in remaining if choice not in tried]
            if (
                untried
                and not (fan_out.prompt or fan_out.errors)
                and len(fan_out.pending) < at_once
            ):
                tried.add(untried[0])
                fan_out.ask(untried[0])
            if not fan_out.pending:
                raise (
                    fan_out.errors[-1]
                    if fan_out.errors
                    else AllUnreachable("no host could be reached")
                )
            await fan_out.changed()
    return next(iter(fan_out.answers.values()))


async def first_address(
    random: Random,
    addresses: Callable[[], Sequence[str]],
    attempt: Callable[[str, OnOverdue], Awaitable[T]],
) -> T:
    """Return the first answer or refusal from any address, however long that takes.

    One that fails is tried again, as its host may be starting, while another may hang for long.
    If one host and we do not accept each other, the rest get a little longer, and that is raised.
    """
    refused: list[Refused] = []

    async def insist(address: str, on_overdue: OnOverdue) -> T | Error:
        while True:
            try:
                return await attempt(address, on_overdue)
            except Unreachable as error:
                if isinstance(error, Refused) and not refused:
                    refused.append(error)
                    patience.deadline = trio.current_time() + _TIMEOUT_AFTER_REFUSAL
                on_overdue()
                await trio.sleep(jittered(random, _ADDRESS_RETRY_INTERVAL))
            except Error as refusal:
                return refusal

    with trio.CancelScope() as patience:
        answer = await first_answer(addresses, insist, at_once=len(addresses()))
    if patience.cancelled_caught:
        raise refused[0]
    assert answer is not None, "there is always an address"
    if isinstance(answer, Error):
        raise answer
    return answer


async def persist(
    random: Random, attempt: Callable[[], Awaitable[T]], seconds: float, failure: str
) -> T:
    """Try again, after growing pauses, while the overlay is in flux."""
    backoff, cause = Backoff(random, first=0.05, longest=1.0), ""
    with trio.move_on_after(seconds):
        while True:
            try:
                return await attempt()
            except EndpointClosed:
                raise
            except Unavailable as error:
                cause = f" ({error})"
            await backoff.wait()
    raise Unavailable(f"{failure} within {seconds:.0f} s{cause}")
