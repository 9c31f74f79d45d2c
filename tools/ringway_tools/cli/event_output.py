"""Events as lines: for `sub`, `mailbox read` and `retained list`."""

from collections.abc import Sequence

import trio

from ringway import Event
from ringway_tools.cli import terminal
from ringway_tools.payloads import as_json
from ringway_tools.reports import as_field, event_fields


async def show_events(events: Sequence[Event], json: bool) -> None:
    """In a thread, so that a slow reader of stdout does not stall the peer."""
    lines = map(_as_json if json else _as_text, events)
    await trio.to_thread.run_sync(terminal.show, *lines, abandon_on_cancel=True)


def _as_json(event: Event) -> str:
    return as_json(event_fields(event))


def _as_text(event: Event) -> str:
    line = f"{event.subject}  {as_json(event.attributes)}"
    name, data = as_field("data", event.data)
    return f"{line}  {name}={as_json(data)}" if data else line
