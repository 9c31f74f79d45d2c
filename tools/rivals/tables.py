"""The results, for people."""

from collections.abc import Sequence

from ringway_tools.cli.common import terminal
from ringway_tools.rows import Row
from rivals.entries import KV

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
_RATIOS = ("WORKLOAD", "FIGURE", "OURS OVER", "RATIO", "TARGET", "RESULT")


def name_of(row: Row, key: str = "library") -> str:
    return ", ".join(filter(None, (row[key], row["variant"])))


def show(medians: Sequence[Row], ratios: Sequence[Row]) -> None:
    _show_medians([row for row in medians if row["workload"] != KV], _PUBSUB)
    _show_medians([row for row in medians if row["workload"] == KV], _KV)
    terminal.show("Figures are medians. Faults are totals over all runs.")
    if ratios:
        terminal.show("")
        terminal.show_table(_RATIOS, map(_ratio_line, ratios))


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
    ratio = _number(row["ratio"])
    return [name_of(row, "workload"), row["figure"], row["rival"], ratio, row["target"], result]


def _number(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
