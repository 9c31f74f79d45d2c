"""Deciding whether what a process holds has levelled off.

The first third of a run is for caches to fill. The median of the last third may then exceed that
of the middle third by only a little. Medians, because a handover or a relay that is being
replaced moves single samples by more than a slow leak does.
"""

import statistics
from collections.abc import Sequence
from typing import Any

MIN_DURATION = 600.0  # in a shorter run, caches are still filling after the first third

# The growth that is allowed, as a share of the middle third's median.
TOLERANCES = {"memory_mb": 0.015, "tasks": 0.03, "descriptors": 0.03}


def judge(gauge: str, samples: Sequence[float], duration: float) -> dict[str, Any]:
    """Of samples at even intervals. Its "level" is None if the run was too short to tell."""
    _, middle, last = thirds = _medians(samples, 3)
    at_most = middle * (1 + TOLERANCES[gauge])
    return {
        "gauge": gauge,
        "by_third": [round(each, 1) for each in thirds],
        "by_tenth": [round(each, 1) for each in _medians(samples, 10)],
        "at_most": round(at_most, 1),
        "level": last <= at_most if duration >= MIN_DURATION else None,
    }


def _medians(samples: Sequence[float], parts: int) -> list[float]:
    count = len(samples)
    pieces = (samples[count * n // parts : count * (n + 1) // parts] for n in range(parts))
    return [statistics.median(piece) for piece in pieces]
