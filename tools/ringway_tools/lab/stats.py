"""Means, percentiles and confidence intervals, rounded for people."""

import math
import statistics
from collections.abc import Sequence

_T_FOR_FEW = {1: 12.706, 2: 4.303, 3: 3.182, 4: 2.776, 5: 2.571, 6: 2.447}  # by degrees of freedom
_Z = 1.959964  # the normal distribution's 97.5th percentile


def mean(values: Sequence[float]) -> float | None:
    return round(statistics.fmean(values), 4) if values else None


def percentile(values: Sequence[float], rank: int) -> float | None:
    return round(sorted(values)[math.ceil(len(values) * rank / 100) - 1], 4) if values else None


def margin(values: Sequence[float]) -> float:
    """Half the width of the 95% confidence interval of the mean of two or more values."""
    freedom = len(values) - 1
    # Student's t by Fisher's expansion, which from seven degrees on is within 0.4%.
    expansion = (
        _Z + (_Z**3 + _Z) / (4 * freedom) + (5 * _Z**5 + 16 * _Z**3 + 3 * _Z) / (96 * freedom**2)
    )
    return _T_FOR_FEW.get(freedom, expansion) * statistics.stdev(values) / math.sqrt(len(values))
