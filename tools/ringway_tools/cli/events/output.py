"""Events as lines, for every command that prints them."""

from collections.abc import Sequence
from datetime import UTC, datetime

from ringway import Event, StoredLetter, StreamEvent
from ringway_tools.json_fields import as_field, event_fields
from ringway_tools.payloads import as_json


def as_lines(events: Sequence[Event], json: bool) -> list[str]:
    return [as_json(event_fields(each)) if json else _as_text(each) for each in events]


def with_deliveries(letter: StoredLetter) -> str:
    line = f"{_as_text(letter)}  deliveries={letter.deliveries}"
    return line if letter.reason is None else f"{line}  reason={as_json(letter.reason)}"


def as_time(time: datetime) -> str:
    """To the millisecond and rounded down, so that `--start` with it includes the event."""
    return time.astimezone(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def _as_text(event: Event) -> str:
    line = f"{event.subject}  {as_json(event.attributes)}"
    if isinstance(event, StreamEvent):
        line = f"{event.position}  {as_time(event.time)}  {line}"
    if not event.data:
        return line
    name, data = as_field("data", event.data)
    return f"{line}  {name}={as_json(data)}"
