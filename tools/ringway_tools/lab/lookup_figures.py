"""The figures of lookups, with what theory and the papers expect of them."""

import functools
import itertools
from collections.abc import Sequence

from ringway_overlay.routing import geometry_named
from ringway_tools.lab.view import Axis, Curve, Figure, Points, Reference
from ringway_tools.rows import Row

# Stoica et al., "Chord", section V: 1,000 hosts with 20 successors, and no repair.
_CHORD_FAILED = (0.0, 0.1, 0.2, 0.3, 0.4, 0.5)
_CHORD_HOPS = (3.84, 4.03, 4.22, 4.44, 4.69, 5.09)
_CHORD_TIMEOUTS = (0.0, 0.60, 1.17, 2.02, 3.23, 5.10)


def _chord_paper(values: Sequence[float], runs: Sequence[Row], _: Axis) -> Reference | None:
    run = runs[0]
    setting = run["overlay"], run["peers"], run["parameters"].get("successors"), run.get("repair")
    if setting != ("chord", 1000, 20, False):
        return None
    return Reference("Chord paper", list(zip(_CHORD_FAILED, values, strict=True)), ":")


def _expected_hops(runs: Sequence[Row], axis: Axis) -> Reference | None:
    if published := _chord_paper(_CHORD_HOPS, runs, axis):
        return published
    geometry = geometry_named(runs[0]["overlay"])
    parameters = geometry.parameters_type.parse(runs[0]["parameters"])
    points = []
    for run in runs:
        alive = max(1, round(run["peers"] * (1 - run.get("fail", 0))))
        if (hops := geometry.expected_hops(alive, parameters)) is None:
            return None
        points.append((run[axis.key], hops))
    return Reference("theory", points, "--_")


def _hop_shares(runs: Sequence[Row]) -> Points:
    each_run = itertools.zip_longest(*(run["hop_counts"] for run in runs), fillvalue=0)
    counts = [sum(column) for column in each_run]
    return [(hops, 100 * count / sum(counts)) for hops, count in enumerate(counts)]


CORRECT = Figure("correct", "Lookups correct (%)", "score")
MEAN_HOPS = Figure("mean_hops", "Mean hops", reference=_expected_hops)
P99_HOPS = Figure("p99_hops", "Hops, 99th percentile")
STRETCH = Figure("stretch", "Route length / direct length")
MEAN_TIMEOUTS = Figure(
    "mean_timeouts", "Timeouts a lookup", reference=functools.partial(_chord_paper, _CHORD_TIMEOUTS)
)
CONVERGED = Figure("converged_s", "Time to converge (s)")
HOP_SHARES = Curve("Hops", "Lookups (%)", _hop_shares)
