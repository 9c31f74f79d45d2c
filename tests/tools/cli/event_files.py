"""Reading bytes as `pub --file` does, from a file or from a pipe."""

import contextlib
import os
import tempfile
import threading
from pathlib import Path
from unittest import mock

from ringway_tools.cli.events import files
from ringway_tools.cli.events.files import read_events
from ringway_tools.cli.events.files.options import Options


@contextlib.contextmanager
def _pipe(content):
    def fill():
        with contextlib.suppress(BrokenPipeError), open(writing, "wb", buffering=0) as pipe:
            pipe.write(content)

    reading, writing = os.pipe()
    (thread := threading.Thread(target=fill)).start()
    with open(reading, "rb") as pipe:
        yield pipe
    thread.join()


@contextlib.contextmanager
def _file(content, name):
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, name)).write_bytes(content)
        with path.open("rb") as file:
            yield file


def read(content, name="events", *, chunk_size=1 << 16, notes=None, **options):
    """Each event with its line. The name `-` is a pipe."""
    content = content.encode() if isinstance(content, str) else content
    note = ([] if notes is None else notes).append
    with (
        mock.patch.object(files, "_CHUNK_SIZE", chunk_size),
        _pipe(content) if name == "-" else _file(content, name) as file,
    ):
        return [each for batch in read_events(file, Options(**options), note) for each in batch]


def events(*arguments, **options):
    return [event for _, event in read(*arguments, **options)]
