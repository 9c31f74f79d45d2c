"""Fields for a dataclass of statistics, each with the kind and the help text of its metric."""

from dataclasses import field


def counter(meaning: str) -> int:
    """A number that only rises."""
    return field(default=0, metadata={"kind": "counter", "meaning": meaning})


def gauge(meaning: str) -> int:
    """A number that says how things are now."""
    return field(default=0, metadata={"kind": "gauge", "meaning": meaning})
