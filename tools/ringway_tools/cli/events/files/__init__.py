"""Reading the events of `pub --file`: JSON Lines, a JSON document, or a table."""

import functools
import os
import stat
from collections.abc import Callable, Iterator
from pathlib import PurePath
from typing import BinaryIO

from ringway import BadInput
from ringway_tools.cli.events.files.documents import read_json
from ringway_tools.cli.events.files.options import Format, Layout, Options
from ringway_tools.cli.events.files.text import Batch, Text

_CHUNK_SIZE = 256 << 10
_TABLE_SUFFIXES: dict[str, Format] = {".csv": "csv", ".tsv": "tsv", ".tab": "tsv"}
_JSON_SUFFIXES = ".json", ".jsonl", ".ndjson", ".geojson"


def read_events(file: BinaryIO, options: Options, note: Callable[[str], None]) -> Iterator[Batch]:
    """Waiting for the next batch may block on the file. Going through a batch never does."""
    descriptor = file.fileno()
    # A buffered read would hold a lock that Python needs to exit, if Ctrl-C abandoned the thread.
    read, rewind = functools.partial(os.read, descriptor, _CHUNK_SIZE), None
    if stat.S_ISREG(os.fstat(descriptor).st_mode):
        start = os.lseek(descriptor, 0, os.SEEK_CUR)
        rewind = functools.partial(os.lseek, descriptor, start, os.SEEK_SET)
    text = Text(read, rewind, options.encoding)
    if not text.opening:
        return
    format = options.format or _table_format(str(file.name), text.opening)
    if format in ("csv", "tsv"):
        from ringway_tools.cli.events.files.tables import read_table  # JSON starts sooner without

        if options.at is not None:
            raise BadInput("--at is for JSON, and this file is read as a table: see --format")
        yield from read_table(text, options.layout, note, tabs=format == "tsv")
    elif options.layout != Layout():
        raise BadInput(
            "--delimiter, --header, --decimal and --text are for tables, and this file is read as "
            "JSON: see --format"
        )
    else:
        yield from read_json(text, format, options.at, note)


def _table_format(name: str, opening: str) -> Format | None:
    """None for JSON, whose reader also names the fault of a file that is neither."""
    suffix = PurePath(name).suffix.lower()
    if suffix in _JSON_SUFFIXES or opening.startswith(('{"', "[{")):
        return None
    if suffix in _TABLE_SUFFIXES:
        return _TABLE_SUFFIXES[suffix]
    is_delimited = any(delimiter in opening for delimiter in ",;\t|")
    return "csv" if is_delimited and not opening.startswith(("{", "[")) else None
