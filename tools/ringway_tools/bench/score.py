"""One run's figures, worked out in the same way for every library."""

import itertools

from ringway_tools.bench.protocol import Report
from ringway_tools.bench.workloads import Workload
from ringway_tools.lab.numbers import percentile
from ringway_tools.rows import Row


def score(workload: Workload, sent: Report, received: Report) -> Row:
    """Rates count only what arrived, so that nobody gains by dropping events."""
    owed = delivered = disordered = 0
    for got, expected in zip(received.serials, workload.expected(), strict=True):
        owed += len(expected)
        delivered += len(set(got).intersection(expected))
        disordered += sum(later < earlier for earlier, later in itertools.pairwise(got))
    seconds = max(sent.ended, received.ended) - sent.began
    row: Row = {
        "events": workload.events,
        "deliveries": delivered,
        "lost": owed - delivered,
        "extra": sum(map(len, received.serials)) - delivered,
        "disordered": disordered,
        "seconds": round(seconds, 4),
        "events_per_s": round(workload.events * (delivered / owed if owed else 1) / seconds),
        "deliveries_per_s": round(delivered / seconds),
        "publisher_cpu_s": round(sent.cpu, 3),
        "subscribers_cpu_s": round(received.cpu, 3),
    }
    if received.times:
        arrivals = zip(received.serials[0], received.times, strict=False)
        delays = [round(1e6 * (arrived - sent.times[serial])) for serial, arrived in arrivals]
        row |= {f"p{rank}_us": percentile(delays, rank) for rank in (50, 90, 99)}
    return row
