"""Dots and version vectors. Pure."""

from collections.abc import Iterable
from typing import Annotated

from msgspec import Meta

WRITER_SIZE = 8
MAX_COUNTER = 2**62

Writer = Annotated[bytes, Meta(min_length=WRITER_SIZE, max_length=WRITER_SIZE)]
Counter = Annotated[int, Meta(ge=0, le=MAX_COUNTER)]

Dot = tuple[Writer, Counter]
Vector = dict[Writer, Counter]  # never altered, once it has been handed to another


def covers(vector: Vector, other: Vector) -> bool:
    if not other or vector == other:  # as they mostly are
        return True
    for writer, counter in other.items():  # noqa: SIM110 - `all` takes three times as long
        if vector.get(writer, 0) < counter:
            return False
    return True


def beyond(vector: Vector, other: Vector) -> Vector:
    """The entries that the other does not cover."""
    return {w: counter for w, counter in vector.items() if counter > other.get(w, 0)}


def joined(vector: Vector, other: Vector) -> Vector:
    return vector if covers(vector, other) else vector | beyond(other, vector)


def common(vector: Vector, other: Vector) -> Vector:
    """The greatest vector that both cover."""
    return {w: min(counter, other[w]) for w, counter in vector.items() if w in other}


def vector_of(dots: Iterable[Dot]) -> Vector:
    return dict(sorted(dots))
