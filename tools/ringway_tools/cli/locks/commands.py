"""`ringway lock` and `ringway locks`."""

import contextlib
import math

import click
import trio

from ringway import LockClaim, Locked, LockLost, Peer
from ringway.content import check_name
from ringway.locks import DEFAULT_TTL
from ringway.locks.protocol import LONGEST_TTL
from ringway.open import remedy_for
from ringway_overlay.tasks import open_background
from ringway_tools.arguments import check_program, duration
from ringway_tools.cli.common import terminal
from ringway_tools.cli.common.options import Target, json_option, network_options, period
from ringway_tools.cli.locks.protected import ProtectedCommand, protect
from ringway_tools.payloads import as_json


def _ttl(text: str) -> float:
    if (seconds := period(text)) > LONGEST_TTL / 1000:
        raise ValueError(f"{text} is over {terminal.span(LONGEST_TTL / 1000)}")
    return seconds


@click.command()
@click.argument("name")
@click.argument("command", nargs=-1, required=True, metavar="-- COMMAND ...")
@click.option("--shared", is_flag=True, help="Hold it along with others that say --shared.")
@click.option(
    "--timeout", type=duration, metavar="T", help="Wait at most so long; 0 for not at all."
)
@click.option(
    "--ttl",
    type=_ttl,
    default=f"{DEFAULT_TTL:g}s",
    show_default=True,
    metavar="T",
    help="If this machine dies or is cut off, the lock is free so long after.",
)
@network_options
def lock(
    name: str,
    command: tuple[str, ...],
    shared: bool,
    timeout: float | None,
    ttl: float,
    target: Target,
) -> int:
    """Run COMMAND while holding a lock for the whole network.

    The exit status is COMMAND's, or 6 if the lock stayed taken. RINGWAY_FENCE is a number that
    rises with each grant. If the lock is lost, COMMAND and all that it started are ended before
    another can have it, and the status is 3. No shell is involved.
    """
    check_name(name)
    check_program(command[0])

    async def hold(peer: Peer, protected: ProtectedCommand) -> int:
        give_up_at = trio.current_time() + (math.inf if timeout is None else timeout)
        try:
            async with peer.lock(name, shared=shared, wait=False, ttl=ttl) as held:
                return await protected.run(held)
        except Locked as error:
            if timeout == 0:
                raise Locked(f"{error}; without --timeout 0, this waits for it") from None
            news = terminal.one_line(f"{error}; waiting")
        with trio.move_on_at(give_up_at) as waiting, contextlib.ExitStack() as spinner:
            spinner.enter_context(terminal.progress(news))
            async with peer.lock(name, shared=shared, ttl=ttl) as held:
                waiting.deadline = math.inf
                spinner.close()
                return await protected.run(held)
        raise Locked(f"{name} is still taken after {timeout:g} s: `ringway locks` shows by whom")

    async def main(protected: ProtectedCommand) -> int:
        status = 0

        async def stop_on_signal() -> None:
            nonlocal status
            status = 128 + await protected.wait_for_interruption()
            work.cancel()

        async with open_background() as nursery:
            nursery.start_soon(stop_on_signal)
            with trio.CancelScope() as opening:
                work = opening
                async with target.open_peer() as peer:
                    # From here on the peer closes normally, and so gives up its place in the queue.
                    with trio.CancelScope() as work:
                        status = await hold(peer, protected)
        return status

    remedy = remedy_for(target.chosen().profile)
    try:
        with protect(command, ttl) as protected:
            return trio.run(main, protected)
    except LockLost as error:
        error.add_note(
            f"{command[0]} has been ended. If this machine was cut off or paused, a longer --ttl "
            f"outlasts that. If the locks' group has no majority, {remedy}"
        )
        raise


@click.command()
@json_option
@network_options
def locks(json: bool, target: Target) -> None:
    """List who holds each lock, and who waits for it, in order."""
    with terminal.progress("asking the locks' group"):
        claims = target.with_peer(Peer.locks)
    if json:
        terminal.show_json(*map(_fields, claims))
    elif claims:
        header = "LOCK", "MODE", "STATE", "FOR", "FENCE", "PEER", "NAME", "VALUE"
        terminal.show_table(header, map(_row, claims))
    else:
        terminal.say("no lock is held")


def _fields(claim: LockClaim) -> dict[str, object]:
    return {
        "lock": claim.lock,
        "mode": claim.mode,
        "count": claim.count,
        "held": claim.fence is not None,
        "fence": claim.fence,
        "age": claim.age,
        "peer": claim.id.hex(),
        "name": claim.name,
        "value": claim.value,
    }


def _row(claim: LockClaim) -> tuple[object, ...]:
    is_counted = claim.mode in ("semaphore", "barrier")
    return (
        claim.lock,
        f"{claim.mode} of {claim.count}" if is_counted else claim.mode,
        "waiting" if claim.fence is None else "held",
        terminal.span(claim.age),
        claim.fence or "-",
        claim.id.short,
        claim.name or "-",
        "-" if claim.value is None else as_json(claim.value),
    )
