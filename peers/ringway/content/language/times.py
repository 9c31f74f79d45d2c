"""Times and durations as filters compare them, and their text in ISO 8601.

A time without a zone is in UTC, and a date is its first instant in UTC. The publisher, each relay
and the subscriber must all reach one verdict on an event, so no machine's own zone can count.
"""

import re
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from functools import lru_cache

import msgspec

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)

# What `fromisoformat` takes beyond this differs from one version of Python to the next.
_TIME = re.compile(
    r"""\d{4}-?\d\d-?\d\d
    ( [T ] ([01]\d|2[0-3]) ( :?\d\d ( :?\d\d ([.,]\d{1,18})? )? )?
      ( Z | [-+] ([01]\d|2[0-3]) (:?[0-5]\d)? )? )?""",
    re.VERBOSE | re.ASCII | re.IGNORECASE,
)
_MAX_TEXT_LENGTH = 48  # longer text is not read as a time or a duration


class Instant(int):
    """Microseconds since 1970 began in UTC."""

    __slots__ = ()


class Duration(Decimal):
    """Seconds. It is a number, beside which text is read as a duration."""

    __slots__ = ()


def instant_of(time: date) -> Instant:
    if not isinstance(time, datetime):
        time = datetime(time.year, time.month, time.day)
    if time.utcoffset() is None:
        time = time.replace(tzinfo=UTC)
    return Instant((time - _EPOCH) // _MICROSECOND)


def duration_of(length: timedelta) -> Duration:
    return Duration(f"{length // _MICROSECOND}e-6")


def read_instant(text: str) -> Instant | None:
    return _read_instant(text) if len(text) <= _MAX_TEXT_LENGTH else None


@lru_cache(maxsize=64)  # many filters may read one event's attribute in turn
def _read_instant(text: str) -> Instant | None:
    if _TIME.fullmatch(text):
        with suppress(ValueError):
            return instant_of(datetime.fromisoformat(text.upper()))
    return None


def read_duration(text: str) -> Duration | None:
    if len(text) <= _MAX_TEXT_LENGTH and text.startswith(("P", "-P")):
        with suppress(ValueError):
            return duration_of(msgspec.convert(text, timedelta))
    return None
