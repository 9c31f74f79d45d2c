"""Deleting from a dictionary so that its memory is given back."""

from typing import Any, TypeVar

K = TypeVar("K")

_MAX_BYTES_PER_KEY = 512  # about five times what a dict takes just after it has grown


def forget(table: dict[K, Any], key: K) -> None:
    """Delete `key`. Left alone, a dict keeps the room it once needed, and iterates over it too."""
    del table[key]
    if table.__sizeof__() > _MAX_BYTES_PER_KEY * (len(table) + 1):
        kept = list(table.items())
        table.clear()
        table.update(kept)
