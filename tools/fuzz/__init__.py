"""Fuzz targets for Ringway's own parsers. They run in one process, with no network.

Each target is a module with `run(data)`, which raises if its property fails, and `seeds()`.
"""

import importlib
from collections.abc import Iterator
from typing import Protocol

TARGETS = ("datagram", "message", "machine", "ticket", "token", "filter")


class Target(Protocol):
    def run(self, data: bytes) -> None: ...

    def seeds(self) -> Iterator[bytes]: ...


def load(name: str) -> Target:
    """Only now is Ringway imported, so that atheris can instrument it."""
    target: Target = importlib.import_module(f"fuzz.targets.{name}")
    return target
