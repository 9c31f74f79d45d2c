"""Reading events from JSON Lines or from one JSON array, as they arrive."""

import codecs
import io
import json
import re
from collections.abc import Iterator
from typing import Any

from ringway import BadInput

MAX_LINE = 4 << 20
MAX_ARRAY = 256 << 20

_SPACE = re.compile(r"\s*")
_NOT_UTF8 = re.compile("[\0\udc80-\udcff]")

Numbered = tuple[int, dict[str, Any]]


class BadLine(BadInput):
    def __init__(self, line: int, reason: object) -> None:
        super().__init__(f"line {line}: {reason}")


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    mapping = dict(pairs)
    if len(mapping) < len(pairs):
        names = [name for name, _ in pairs]
        twice = next(name for name in mapping if names.count(name) > 1)
        raise ValueError(f"the name {twice!r} appears twice in one object")
    return mapping


_DECODER = json.JSONDecoder(object_pairs_hook=_unique)


class EventReader:
    """Give it a file's bytes, then an empty chunk; it yields each event with its line number."""

    def __init__(self) -> None:
        utf8 = codecs.getincrementaldecoder("utf-8-sig")("surrogateescape")
        self._decoder = io.IncrementalNewlineDecoder(utf8, translate=True)
        self._text = io.StringIO()  # not yet parsed
        self._line = 1  # where that begins
        self._is_array: bool | None = None

    def feed(self, chunk: bytes) -> Iterator[Numbered]:
        text = self._decoder.decode(chunk, final=not chunk)
        if self._is_array is None and text.strip():
            self._is_array = text.lstrip().startswith("[")
        if self._is_array:
            self._hold(text, MAX_ARRAY, "an array", "; JSON Lines may be any size")
            if not chunk:
                yield from _array(self._text.getvalue(), self._line)
            return
        *ends, rest = (text if chunk else text + "\n").split("\n")
        for end in ends:
            self._hold(end, MAX_LINE, "a line")
            line, self._text = self._text.getvalue(), io.StringIO()
            if line.strip():
                yield self._line, _whole_line(line, self._line)
            self._line += 1
        self._hold(rest, MAX_LINE, "a line")

    def _hold(self, text: str, limit: int, noun: str, hint: str = "") -> None:
        self._text.write(text)
        if self._text.tell() > limit:
            raise BadLine(self._line, f"{noun} is at most {limit >> 20} MiB{hint}")


def _whole_line(text: str, line: int) -> dict[str, Any]:
    # Files that were joined end to end may each have brought a byte-order mark.
    text = text.rstrip().removeprefix("\ufeff")
    if text.strip() == "{":
        raise BadLine(line, "an event goes on one line; or put all events in one array")
    event, end = _event(text, _skip_space(text, 0), line)
    if end < len(text):
        raise BadLine(
            line, f"{text[end:].strip()[:20]!r} follows the event; a line holds one object"
        )
    return event


def _array(text: str, line: int) -> Iterator[Numbered]:
    counted = 0

    def advance(position: int) -> int:
        nonlocal line, counted
        position = _skip_space(text, position)
        line, counted = line + text.count("\n", counted, position), position
        return position

    position = advance(advance(0) + 1)
    while not text.startswith("]", position):
        event, end = _event(text, position, line)
        yield line, event
        position = advance(end)
        if text.startswith(",", position):
            position = advance(position + 1)
        elif not text.startswith("]", position):
            raise BadLine(line, "the array needs a ',' or its closing ']' here")
    if advance(position + 1) < len(text):
        raise BadLine(line, "more follows the array; a file is one array, or one object a line")


def _event(text: str, start: int, line: int) -> tuple[dict[str, Any], int]:
    """Parse the object that begins at `start`, which is on `line`."""

    def check_encoding(end: int) -> None:
        if found := _NOT_UTF8.search(text, start, end):
            at = line + text.count("\n", start, found.start())
            raise BadLine(at, "this is not UTF-8 text; save the file as UTF-8")

    try:
        value, end = _DECODER.raw_decode(text, start)
    except json.JSONDecodeError as error:
        check_encoding(error.pos + 1)
        at = line + text.count("\n", start, error.pos)
        cause = error.msg.removesuffix(" at").removesuffix(" starting")
        raise BadLine(at, f"this is not JSON: {cause} at column {error.colno}") from None
    except ValueError as error:
        raise BadLine(line, error) from None
    except RecursionError:
        raise BadLine(line, "this is nested too deeply") from None
    check_encoding(end)
    if not isinstance(value, dict):
        raise BadLine(line, f"an event is an object of attributes, not {text[start:end][:40]}")
    return value, end


def _skip_space(text: str, position: int) -> int:
    found = _SPACE.match(text, position)
    assert found, "it matches the empty string"
    return found.end()
