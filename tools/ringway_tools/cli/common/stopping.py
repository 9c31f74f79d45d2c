"""`--count` and `--timeout`, for the commands that print until they are stopped."""

import functools
import math
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import click
import trio

from ringway import Unavailable
from ringway_tools.arguments import duration
from ringway_tools.cli.common import terminal


@dataclass
class Stop:
    """When a command is to stop, and how far it has come."""

    noun: str
    count: int | None
    timeout: float | None
    printed: int = 0

    @property
    def wanted(self) -> int:
        """How many more are to be printed."""
        return self.count - self.printed if self.count else sys.maxsize

    def deadline_from_now(self) -> float:
        return math.inf if self.timeout is None else trio.current_time() + self.timeout

    def require_count(self) -> None:
        if self.count and self.wanted:
            count = terminal.count(self.count, self.noun)
            raise Unavailable(f"timed out after {self.printed:,} of {count}")


def stop_options(noun: str) -> Callable[..., Callable[..., Any]]:
    """Add the two options, and pass them on as `stop`."""

    def add(command: Callable[..., Any]) -> Callable[..., Any]:
        @click.option(
            "--count", type=click.IntRange(1), metavar="N", help=f"Stop after so many {noun}s."
        )
        @click.option(
            "--timeout", type=duration, metavar="T", help="Stop so long after it has begun."
        )
        @functools.wraps(command)
        def with_stop(count: int | None, timeout: float | None, **options: Any) -> Any:
            return command(stop=Stop(noun, count, timeout), **options)

        return with_stop

    return add
