"""Events as lines: for `sub`, `mailbox read` and `retained list`."""

from collections.abc import Sequence

from ringway import Event
from ringway_tools.json_fields import as_field, event_fields
from ringway_tools.payloads import as_json


def as_lines(events: Sequence[Event], json: bool) -> list[str]:
    return [as_json(event_fields(each)) if json else _as_text(each) for each in events]


def _as_text(event: Event) -> str:
    line = f"{event.subject}  {as_json(event.attributes)}"
    name, data = as_field("data", event.data)
    return f"{line}  {name}={as_json(data)}" if data else line
