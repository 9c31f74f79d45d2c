"""Events in JSON: an object a line, an array, GeoJSON's features, or an array inside a document.

A document is walked as text, and only one event is built at a time. So each event knows its line,
and memory stays near the size of the file. Lines that each hold just an event need no such walk,
and are decoded a block at a time.
"""

import functools
import itertools
import json
import re
from collections.abc import Callable, Generator, Iterable, Iterator
from typing import Any

import msgspec

from ringway_tools.cli.events.files.options import JsonPath
from ringway_tools.cli.events.files.text import MAX_LINE, BadLine, Batch, Numbered, Text

MAX_DOCUMENT = 256 << 20

_SPACE = re.compile(r"\s*")
_COLLECTION = '"FeatureCollection"'
_ESCAPED_COLON = re.compile(r"\\u003[aA]")
_HINT_DEPTH = 4  # how far down a message looks for an array to suggest

_decode_object = msgspec.json.Decoder(dict[str, Any]).decode


def read_json(
    text: Text, format: str | None, at: JsonPath | None, note: Callable[[str], None]
) -> Iterator[Batch]:
    """`format` is jsonl or json, or None to let the first line decide."""
    if format == "json" or (format is None and text.opening.startswith("[")):
        yield _Document(_whole(text), 1).events(at)
        return
    blocks, number = text.lines(MAX_DOCUMENT if format is None else MAX_LINE), 1
    for lines in blocks:
        if first := next(filter(str.strip, lines), None):
            break
        number += len(lines)
    else:
        return
    blocks = itertools.chain([lines], blocks)
    if format is None and _is_unfinished(first):
        yield _Document(_whole("\n".join(each) + "\n" for each in blocks), number).events(at)
        return
    count = 0
    for lines in blocks:
        yield _line_events(lines, number + count, at, splits_features=format is None)
        count += len(lines)
    # One line is valid JSON Lines, and an order with its items is one event. But say so.
    is_alone = count == len(lines) and sum(map(bool, map(str.strip, lines))) == 1
    may_surprise = is_alone and format is None and at is None and _COLLECTION not in first
    if may_surprise and (inner := _Document(first, number).inner_array()):
        note(f"the file's one object is one event; --at {inner} would send that array's objects")


def _whole(pieces: Iterable[str]) -> str:
    held, size = [], 0
    for piece in pieces:
        held.append(piece)
        if (size := size + len(piece)) > MAX_DOCUMENT:
            raise BadLine(
                1, f"a document is at most {MAX_DOCUMENT >> 20} MiB; JSON Lines may be any size"
            )
    return "".join(held)


def _is_unfinished(line: str) -> bool:
    """Whether the line opens an object that later lines may close."""
    return line.lstrip().startswith("{") and not _Document(line, 1).is_closed()


def _line_events(lines: list[str], first: int, at: JsonPath | None, splits_features: bool) -> Batch:
    block = "".join(lines)
    is_simple = at is None and not (splits_features and _COLLECTION in block)
    if is_simple and (objects := _plain_objects(lines, block)):
        return zip(itertools.compress(itertools.count(first), lines), objects, strict=True)
    return _walk_lines(lines, first, at, splits_features)


def _plain_objects(lines: list[str], block: str) -> list[dict[str, Any]] | None:
    """The object on each line that is not empty, or None if some line needs a closer look.

    msgspec keeps the last value of a name that appears twice. The first took a colon with it, so
    the objects then have fewer colons than the text, unless an escape stands for another colon.
    """
    if len(block) > MAX_LINE or _ESCAPED_COLON.search(block):
        return None
    try:
        objects = list(map(_decode_object, filter(None, lines)))
        return objects if msgspec.json.encode(objects).count(b":") == block.count(":") else None
    except (ValueError, RecursionError):
        return None


def _walk_lines(lines: list[str], first: int, at: JsonPath | None, splits_features: bool) -> Batch:
    for number, line in enumerate(lines, first):
        if not line or line.isspace():
            continue
        document = _Document(line, number)
        if at is not None or (splits_features and _COLLECTION in line):
            yield from document.events(at, is_line=True)
        else:
            yield number, document.only_event()


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    mapping = dict(pairs)
    if len(mapping) < len(pairs):
        seen: set[str] = set()
        for name, _ in pairs:
            if name in seen:
                raise ValueError(f"the name {name!r} appears twice in one object")
            seen.add(name)
    return mapping


_DECODER = json.JSONDecoder(object_pairs_hook=_unique)


class _BadJson(BadLine):
    """The text breaks JSON's grammar at `position`."""

    def __init__(self, line: int, reason: str, position: int) -> None:
        super().__init__(line, reason)
        self.position = position


class _Document:
    """JSON text that begins on a given line of the file. Positions are indexes into the text."""

    def __init__(self, text: str, line: int) -> None:
        self._text = text
        self._line = line  # of the position `_counted`
        self._counted = 0

    def only_event(self) -> dict[str, Any]:
        if len(self._text) > MAX_LINE:
            self._refuse_if_ambiguous()
            raise self._error(0, f"an event's line is at most {MAX_LINE >> 20} MiB")
        event, end = self._event(self._skip_space(0))
        if end < len(self._text) and (rest := self._text[end:].strip()):
            raise self._error(end, f"{rest[:20]!r} follows the event; a line holds one object")
        return event

    def events(self, at: JsonPath | None, is_line: bool = False) -> Iterator[Numbered]:
        """Objects may follow each other, as `jq` writes them. An array is the whole file."""
        start = self._skip_space(0)
        if at is None and self._text.startswith("[", start):
            end = yield from self._array_events(start)
            if (end := self._skip_space(end)) < len(self._text):
                raise self._error(
                    end, "more follows the array; a file is one array, or one object a line"
                )
            return
        is_first = True
        while start < len(self._text):
            following = self._skip_space(self._end(start))
            found = self._find(start, at or JsonPath())
            if (features := self._features(found)) is not None:
                found = features
            if self._text.startswith("[", found):
                yield from self._array_events(found)
            else:
                if is_first and following == len(self._text) and at is None and not is_line:
                    self._refuse_if_ambiguous()
                yield self._line_of(found), self._event(found)[0]
            start, is_first = following, False

    def is_closed(self) -> bool:
        """Also true of text that goes wrong before its end, which more text would not mend."""
        try:
            self._end(self._skip_space(0))
        except _BadJson as error:
            return error.position < len(self._text)
        return True

    def inner_array(self) -> JsonPath | None:
        """The longest array of objects that names alone lead to."""

        def arrays(start: int, path: JsonPath) -> Iterator[tuple[int, JsonPath]]:
            if self._text.startswith("{", start) and len(path.steps) < _HINT_DEPTH:
                for name, (inner, end) in self._members(start)[0].items():
                    if not self._text.startswith("[", inner):
                        yield from arrays(inner, path / name)
                    elif self._text.startswith("{", self._skip_space(inner + 1)):
                        yield end - inner, path / name

        found = arrays(self._skip_space(0), JsonPath())
        return max(found, key=lambda each: each[0], default=(0, None))[1]

    def _refuse_if_ambiguous(self) -> None:
        if inner := self.inner_array():
            raise self._error(
                self._skip_space(0),
                f"this is one object with an array inside; give --at {inner} for an event from "
                "each object of that array, or --at . for one event",
            )

    def _features(self, start: int) -> int | None:
        """Where the features begin, if this is GeoJSON's FeatureCollection."""
        if not self._text.startswith("{", start):
            return None
        members, _ = self._members(start)
        if "type" not in members or "features" not in members:
            return None
        kind, features = members["type"][0], members["features"][0]
        is_collection = self._text.startswith(_COLLECTION, kind)
        return features if is_collection and self._text.startswith("[", features) else None

    def _find(self, start: int, path: JsonPath) -> int:
        position, reached = start, JsonPath()
        for step in path.steps:
            inner, choices = None, ""
            if self._text.startswith("{", position):
                members, _ = self._members(position)
                inner = members[str(step)][0] if str(step) in members else None
                choices = f"; there are {', '.join(map(repr, itertools.islice(members, 12)))}"
            elif self._text.startswith("[", position) and str(step).isdecimal():
                starts = (each for each, _ in self._items(position))
                inner = next((s for index, s in enumerate(starts) if index == int(step)), None)
            reached /= step
            if inner is None:
                raise self._error(position, f"--at finds nothing at {reached}{choices}")
            position = inner
        return position

    def _array_events(self, start: int) -> Generator[Numbered, None, int]:
        """Returns the array's end."""
        position = self._skip_space(start + 1)
        while not self._text.startswith("]", position):
            event, end = self._event(position)
            yield self._line_of(position), event
            position = self._next(end, "]")
        return position + 1

    def _items(self, start: int) -> Iterator[tuple[int, int]]:
        """The start and the end of each value of an array."""
        position = self._skip_space(start + 1)
        while not self._text.startswith("]", position):
            _, end = self._value(position)
            yield position, end
            position = self._next(end, "]")

    def _members(self, start: int) -> tuple[dict[str, tuple[int, int]], int]:
        """The start and the end of each value of an object, and the object's own end."""
        members, position = {}, self._skip_space(start + 1)
        while not self._text.startswith("}", position):
            if not self._text.startswith('"', position):
                raise self._bad_json(position, "Expecting a name in double quotes")
            name, end = self._value(position)
            if name in members:
                raise self._error(position, f"the name {name!r} appears twice in one object")
            if not self._text.startswith(":", colon := self._skip_space(end)):
                raise self._bad_json(colon, "Expecting ':'")
            inner = self._skip_space(colon + 1)
            members[name] = inner, (end := self._end(inner))
            position = self._next(end, "}")
        return members, position + 1

    def _end(self, start: int) -> int:
        """Of the value that begins at `start`. A long array is never built whole."""
        if self._text.startswith("{", start):
            try:
                return self._members(start)[1]
            except RecursionError:
                raise self._error(start, "this is nested too deeply") from None
        if not self._text.startswith("[", start):
            return self._value(start)[1]
        if start not in self._array_ends:
            last = max((end for _, end in self._items(start)), default=start + 1)
            self._array_ends[start] = self._next(last, "]") + 1
        return self._array_ends[start]

    @functools.cached_property
    def _array_ends(self) -> dict[int, int]:
        """So that each long array is parsed once to be passed over, however often that is."""
        return {}

    def _next(self, end: int, closer: str) -> int:
        """From the end of a value to the start of the next, or to the closing bracket."""
        position = self._skip_space(end)
        if self._text.startswith(",", position):
            return self._skip_space(position + 1)
        if not self._text.startswith(closer, position):
            noun = "array" if closer == "]" else "object"
            reason = f"the {noun} needs a ',' or its closing {closer!r} here"
            raise _BadJson(self._line_of(position), reason, position)
        return position

    def _event(self, start: int) -> tuple[dict[str, Any], int]:
        value, end = self._value(start)
        if not isinstance(value, dict):
            shown = self._text[start : min(end, start + 40)]
            raise self._error(start, f"an event is an object of attributes, not {shown!r}")
        return value, end

    def _value(self, start: int) -> tuple[Any, int]:
        try:
            return _DECODER.raw_decode(self._text, start)
        except json.JSONDecodeError as error:
            cause = error.msg.removesuffix(" at").removesuffix(" starting")
            raise self._bad_json(error.pos, cause) from None
        except ValueError as error:
            raise self._error(start, error) from None
        except RecursionError:
            raise self._error(start, "this is nested too deeply") from None

    def _skip_space(self, position: int) -> int:
        found = _SPACE.match(self._text, position)
        assert found, "it matches the empty string"
        return found.end()

    def _line_of(self, position: int) -> int:
        """Counted from the last position that was asked for, which is mostly just before."""
        self._line += self._text.count("\n", self._counted, position)
        self._line -= self._text.count("\n", position, self._counted)
        self._counted = position
        return self._line

    def _error(self, position: int, reason: object) -> BadLine:
        return BadLine(self._line_of(position), reason)

    def _bad_json(self, position: int, cause: str) -> _BadJson:
        column = position - self._text.rfind("\n", 0, position)
        reason = f"this is not JSON: {cause} at column {column}"
        return _BadJson(self._line_of(position), reason, position)
