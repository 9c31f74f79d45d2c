"""Keys and values as the `kv` commands print them, where several share the output."""

import json

from ringway import Entry
from ringway_tools.json_fields import as_base64

_BINARY = "base64:"


def unmistakable(value: bytes | str) -> str:
    """Plain text as it is. Anything that could be misread is a JSON string, or else base64."""
    try:
        text = value if isinstance(value, str) else value.decode()
    except UnicodeDecodeError:
        assert isinstance(value, bytes)
        return _BINARY + as_base64(value)
    plain = text.isprintable() and text == " ".join(text.split())
    if text and plain and not text.startswith(('"', _BINARY)):
        return text
    return json.dumps(text, ensure_ascii=False)


def after_revision(entry: Entry, line: str) -> str:
    return f"{entry.revision or '-'}  {line}"


def with_values(entry: Entry) -> str:
    return "  ".join([unmistakable(entry.key), *map(unmistakable, entry.values)])
