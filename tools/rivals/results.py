"""From single runs to medians, and from medians to the ratios that Ringway aims for."""

import operator
import statistics
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from ringway_tools.rows import Row
from rivals.entries import BATCHED, EIGHT_REPLICAS, KV
from rivals.libraries import OURS
from rivals.pubsub.runs import RIVALS

# These are summed, since a median would hide a fault in one run.
FAULTS = ("lost", "extra", "disordered", "failed", "failed_after_stop")

_LABEL = ("workload", "library", "variant")
_TESTS = {"at least": operator.ge, "at most": operator.le, "under": operator.lt}


class Target(NamedTuple):
    workload: str
    variant: str  # ours
    figure: str
    rivals: Sequence[str]  # of several, the one with the highest figure
    test: str
    bound: float
    faults: Sequence[str] = ("lost", "extra", "disordered", "failed")  # that we may not have


TARGETS = (
    Target("selective", "", "events_per_s", RIVALS, "at least", 8),
    Target("stream", "", "events_per_s", ["nats-py"], "at least", 1),
    Target("stream", BATCHED, "events_per_s", ["zenoh"], "at least", 0.75),
    Target("fan-out", "", "deliveries_per_s", ["nats-py"], "at least", 1),
    Target("latency", "", "p50_us", ["nats-py"], "at most", 1.25),
    Target(KV, "", "get_cpu_ms", ["kademlia"], "under", 1),
    Target(KV, "", "put_cpu_ms", ["opendht"], "under", 1),
    Target(KV, EIGHT_REPLICAS, "p99_after_stop_ms", ["kademlia"], "under", 0.1, FAULTS),
)


def medians(runs: Iterable[Row]) -> list[Row]:
    by_entry = defaultdict[tuple[str, ...], list[Row]](list)
    for run in runs:
        by_entry[tuple(run[key] for key in _LABEL)].append(run)
    return [
        dict(zip(_LABEL, label, strict=True)) | {"runs": len(rows)} | dict(_combine(rows))
        for label, rows in by_entry.items()
    ]


def _combine(rows: Sequence[Row]) -> Iterator[tuple[str, float]]:
    for key in dict.fromkeys(key for row in rows for key in row if key not in (*_LABEL, "run")):
        values = [row[key] for row in rows if key in row]
        yield key, sum(values) if key in FAULTS else round(statistics.median(values), 4)


def ratios(rows: Sequence[Row]) -> Iterator[Row]:
    """One for each target of which both sides have a figure."""
    for target in TARGETS:
        field = [r for r in rows if r["workload"] == target.workload and r.get(target.figure)]
        ours = [r for r in field if (r["library"], r["variant"]) == (OURS, target.variant)]
        theirs = [r for r in field if r["library"] in target.rivals]
        if ours and theirs:
            yield _judge(target, ours[0], max(theirs, key=operator.itemgetter(target.figure)))


def _judge(target: Target, ours: Row, theirs: Row) -> Row:
    ratio = ours[target.figure] / theirs[target.figure]
    faults = sum(ours.get(key, 0) for key in target.faults)
    return {
        "workload": target.workload,
        "variant": target.variant,
        "figure": target.figure,
        "rival": theirs["library"],
        "ratio": round(ratio, 3),
        "target": f"{target.test} {target.bound}",
        "our_faults": faults,
        "met": not faults and _TESTS[target.test](ratio, target.bound),
    }
