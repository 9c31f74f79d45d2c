"""A file's text as it arrives, and what the readers of all formats share."""

import codecs
import functools
import io
import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from ringway import BadInput

MAX_LINE = 4 << 20

Numbered = tuple[int, dict[str, Any]]  # an event's attributes, and the line where they begin
Batch = Iterable[Numbered]

_UNDECODED = re.compile("[\0\udc80-\udcff]")


class BadLine(BadInput):
    def __init__(self, line: int, reason: object) -> None:
        super().__init__(f"line {line}: {reason}")


class Text:
    """Decoded pieces, with `\\n` for every line end. Only a pipe has no `rewind`."""

    def __init__(
        self, read: Callable[[], bytes], rewind: Callable[[], object] | None, encoding: str
    ) -> None:
        self._read = read
        self._rewind = rewind
        self._encoding = encoding
        self._pieces = self._decode()
        self._peeked: deque[str] = deque()

    @property
    def is_pipe(self) -> bool:
        return self._rewind is None

    def rewind(self) -> None:
        assert self._rewind, "a pipe is read once"
        self._rewind()
        self._pieces = self._decode()
        self._peeked.clear()

    @functools.cached_property
    def opening(self) -> str:
        """The start of the text, from its first visible character to the end of a line or more."""
        opening, size = "", 0
        for piece in self._pieces:
            self._peeked.append(piece)
            opening, size = (opening + piece).lstrip(), size + len(piece)
            if "\n" in opening or opening.startswith(("{", "[")):
                break
            if size > MAX_LINE:
                raise _too_long(1, MAX_LINE)
        return opening

    def __iter__(self) -> Iterator[str]:
        while self._peeked:
            yield self._peeked.popleft()
        yield from self._pieces

    def lines(self, first_limit: int = MAX_LINE) -> Iterator[list[str]]:
        """The lines that each read completes. `first_limit` bounds the first that is not blank."""
        number, limit, unfinished = 1, first_limit, io.StringIO()
        for piece in self:
            end, *others = piece.split("\n")
            unfinished.write(end)
            if unfinished.tell() > limit:
                raise _too_long(number, limit)
            if others:
                lines, unfinished = [unfinished.getvalue(), *others[:-1]], io.StringIO()
                unfinished.write(others[-1])
                number += len(lines)
                if any(map(str.strip, lines)):
                    limit = MAX_LINE
                yield lines
        if unfinished.tell():
            yield [unfinished.getvalue()]

    def _decode(self) -> Iterator[str]:
        characters = codecs.getincrementaldecoder(self._encoding)("surrogateescape")
        decoder = io.IncrementalNewlineDecoder(characters, translate=True)
        line, at_line_start = 1, True
        while True:
            chunk = self._read()
            try:
                piece = decoder.decode(chunk, final=not chunk)
            except UnicodeError:
                raise self._undecodable(line) from None
            # Files that were joined end to end may each have brought a byte-order mark.
            piece = piece.replace("\n\ufeff", "\n")
            piece = piece.removeprefix("\ufeff") if at_line_start else piece
            if (not piece.isascii() or "\0" in piece) and (bad := _UNDECODED.search(piece)):
                yield piece[: bad.start()]
                raise self._undecodable(line + piece.count("\n", 0, bad.start()), bad[0] == "\0")
            if piece:
                line, at_line_start = line + piece.count("\n"), piece.endswith("\n")
                yield piece
            if not chunk:
                return

    def _undecodable(self, line: int, is_nul: bool = False) -> BadLine:
        return BadLine(
            line,
            f"this is not {self._encoding.upper()} text{', as it has a NUL' if is_nul else ''}; "
            "save the file as UTF-8, or give its --encoding, such as cp1252 or utf-16",
        )


def _too_long(line: int, limit: int) -> BadLine:
    return BadLine(line, f"a line is at most {limit >> 20} MiB")
