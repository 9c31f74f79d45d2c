"""The results, for people."""

from collections.abc import Sequence

from ringway_tools.bench.pubsub.workloads import WORKLOADS
from ringway_tools.cli.common import terminal
from ringway_tools.rows import Row
from rivals.clusters.workloads import NAMES
from rivals.entries import KV
from rivals.groups import runs as groups
from rivals.results import FAULTS

_PUBSUB = {
    "events_per_s": "EVENTS/s",
    "deliveries_per_s": "DELIVERIES/s",
    "p50_us": "p50 µs",
    "p99_us": "p99 µs",
    "publisher_cpu_s": "PUB CPU s",
    "subscribers_cpu_s": "SUB CPU s",
    "server_cpu_s": "SERVER CPU s",
    "lost": "LOST",
    "extra": "EXTRA",
    "disordered": "DISORDERED",
}
_KV = {
    "put_cpu_ms": "PUT CPU ms",
    "get_cpu_ms": "GET CPU ms",
    "put_p50_ms": "PUT p50 ms",
    "get_p50_ms": "GET p50 ms",
    "failed": "FAILED",
    "p99_after_stop_ms": "AFTER THE STOP: p99 ms",
    "failed_after_stop": "FAILED",
}
_CLUSTERS = {
    "syncs": "SYNCS",
    "per_s": "OPS/s",
    "p50_ms": "p50 ms",
    "p99_ms": "p99 ms",
    "cpu_us": "CPU µs/OP",
    "client_cpu_us": "IN CLIENT",
    "faults": "FAULTS",
}
_GROUPS = {key: title for key, title in _CLUSTERS.items() if key != "syncs"} | {
    "next_view_s": "CRASH TO VIEW s"
}
_RATIOS = ("WORKLOAD", "FIGURE", "OURS OVER", "RATIO", "RANGE", "TARGET", "RESULT")


def name_of(row: Row, key: str = "library") -> str:
    return ", ".join(filter(None, (row[key], row["variant"])))


def show(medians: Sequence[Row], ratios: Sequence[Row]) -> None:
    _show_medians([row for row in medians if row["workload"] in WORKLOADS], _PUBSUB)
    _show_medians([row for row in medians if row["workload"] == KV], _KV)
    clusters = [_with_faults(row) for name in NAMES for row in medians if row["workload"] == name]
    _show_medians(clusters, _CLUSTERS)
    ordered = (row for name in groups.WORKLOADS for row in medians if row["workload"] == name)
    _show_medians([*map(_with_faults, ordered)], _GROUPS)
    terminal.show("Figures are medians. Faults are totals over all runs.")
    if clusters:
        terminal.show("SYNCS: before a write is acknowledged. CPU: of the client and all servers.")
    if ratios:
        terminal.show("")
        terminal.show_table(_RATIOS, map(_ratio_line, ratios))


def _with_faults(row: Row) -> Row:
    return row | {"faults": sum(row.get(key, 0) for key in FAULTS)}


def _show_medians(rows: Sequence[Row], columns: dict[str, str]) -> None:
    if rows:
        lines = (
            [row["workload"], name_of(row), *(_number(row.get(key)) for key in columns)]
            for row in rows
        )
        terminal.show_table(["WORKLOAD", "LIBRARY", *columns.values()], lines)
        terminal.show("")


def _ratio_line(row: Row) -> list[str]:
    result = "met" if row["met"] else "missed"
    if row["our_faults"]:
        result += f", with {terminal.count(row['our_faults'], 'fault')}"
    ratio = _number(row["ratio"]), f"{_number(row['lowest'])} to {_number(row['highest'])}"
    return [name_of(row, "workload"), row["figure"], row["rival"], *ratio, row["target"], result]


def _number(value: float | None) -> str:
    if value is None:
        return "-"
    if isinstance(value, bool):
        return "yes" if value else "no"
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
