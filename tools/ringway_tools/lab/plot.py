"""Plots of results: measurements as points, and what theory or the papers expect as dashes."""

import io
import itertools
import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from ringway_overlay.routing import geometry_named
from ringway_tools.extras import require
from ringway_tools.lab.results import SHARES, Group

LABELS = {
    "peers": "Hosts",
    "fail": "Share of hosts crashed",
    "median_session": "Median session (s)",
    "correct": "Lookups correct (%)",
    "mean_hops": "Mean hops",
    "p99_hops": "Hops, 99th percentile",
    "p50_ms": "Latency, median (ms)",
    "p99_ms": "Latency, 99th percentile (ms)",
    "stretch": "Route length / direct length",
    "mean_timeouts": "Timeouts a lookup",
    "converged_s": "Time to converge (s)",
    "prompt_joins": "Joins within 10 s (%)",
    "bytes_per_peer_s": "Bytes sent a second a host",
    "datagrams_per_peer_s": "Datagrams sent a second a host",
    "cpu_share": "One core, all hosts (%)",
    "peak_memory_mb": "Peak memory (MB)",
}

# Stoica et al., "Chord", section V: 1,000 hosts with 20 successors, and no repair.
_CHORD_FAILED = (0.0, 0.1, 0.2, 0.3, 0.4, 0.5)
_CHORD_PAPER = {
    "mean_hops": (3.84, 4.03, 4.22, 4.44, 4.69, 5.09),
    "mean_timeouts": (0.0, 0.60, 1.17, 2.02, 3.23, 5.10),
}

# Okabe and Ito's colours, which stay apart for colour-blind readers.
_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
_COLUMNS = 3


def draw(groups: Sequence[Group], axis: str, figures: Sequence[str], form: str) -> bytes:
    """An image in a format such as png or svg, with a panel for each figure."""
    series: dict[str, list[Group]] = defaultdict(list)
    sizes_differ = axis != "peers" and len({group["peers"] for group in groups}) > 1
    for group in sorted(groups, key=lambda each: each.runs[0][axis]):
        series[f"{group['overlay']}" + f", {group['peers']:,}" * sizes_differ].append(group)
    shown = [figure for figure in figures if any(group.estimate(figure) for group in groups)]
    count = len(shown) + ("hop_counts" in groups[0].runs[0])
    columns = 2 if count == 4 else min(count, _COLUMNS)
    rows = math.ceil(count / columns)
    canvas = require("matplotlib.figure", extra="lab").Figure(
        figsize=(4.2 * columns, 3.2 * rows + 0.4), layout="constrained"
    )
    panels = [canvas.add_subplot(rows, columns, place + 1) for place in range(count)]
    for (name, members), colour in zip(series.items(), itertools.cycle(_COLOURS)):
        for panel, figure in zip(panels, shown, strict=False):
            _draw_measured(panel, members, axis, figure, name, colour)
            _draw_expected(panel, members, axis, figure, colour)
        if count > len(shown):
            _draw_distribution(panels[-1], members[-1], axis, colour)
    for panel in panels:
        panel.grid(alpha=0.25)
        panel.spines[["top", "right"]].set_visible(False)
    for panel, figure in zip(panels, shown, strict=False):
        if figure in ("correct", "prompt_joins"):  # which cannot pass 100
            low = min(panel.dataLim.ymin, 99)
            panel.set_ylim(low - (100 - low) / 20, 100 + (100 - low) / 20)
        elif panel.get_ylim()[0] < 0:
            panel.set_ylim(bottom=0)
    entries = {
        label: line
        for p in panels
        for line, label in zip(*p.get_legend_handles_labels(), strict=True)
    }
    canvas.legend(entries.values(), entries, loc="outside upper center", ncols=6, frameon=False)
    image = io.BytesIO()
    canvas.savefig(image, format=form, dpi=110)
    return image.getvalue()


def _draw_measured(
    panel: Any, groups: list[Group], axis: str, figure: str, name: str, colour: str
) -> None:
    scale = 100 if figure in SHARES else 1
    points = [(group[axis], found) for group in groups if (found := group.estimate(figure))]
    panel.errorbar(
        [x for x, _ in points],
        [scale * middle for _, (middle, _) in points],
        [scale * (spread or 0) for _, (_, spread) in points],
        marker="o",
        color=colour,
        label=name.replace("$", r"\$"),
    )
    panel.set(
        xlabel=LABELS[axis], ylabel=LABELS[figure], xscale="linear" if axis == "fail" else "log"
    )
    ticks = sorted({group.runs[0][axis] for group in groups})
    panel.set_xticks(ticks, [f"{tick:,g}" if tick < 1e6 else f"{tick:,}" for tick in ticks])
    panel.minorticks_off()
    panel.ticklabel_format(axis="y", useOffset=False)


def _draw_expected(panel: Any, groups: list[Group], axis: str, figure: str, colour: str) -> None:
    first = groups[0].runs[0]
    as_in_paper = (first["overlay"], first["peers"], first.get("repair")) == ("chord", 1000, False)
    if as_in_paper and first["parameters"]["successors"] == 20 and figure in _CHORD_PAPER:
        panel.plot(_CHORD_FAILED, _CHORD_PAPER[figure], ":", color=colour, label="Chord paper")
    elif figure == "mean_hops":
        geometry = geometry_named(first["overlay"])
        parameters = geometry.parameters_type.parse(first["parameters"])
        runs = [group.runs[0] for group in groups]
        sizes = [max(1, round(run["peers"] * (1 - run.get("fail", 0)))) for run in runs]
        expected = [geometry.expected_hops(size, parameters) for size in sizes]
        if None not in expected:
            panel.plot([run[axis] for run in runs], expected, "--_", color=colour, alpha=0.6)
            panel.plot([], [], "--", color="grey", label="theory")


def _draw_distribution(panel: Any, group: Group, axis: str, colour: str) -> None:
    each_run = itertools.zip_longest(*(run["hop_counts"] for run in group.runs), fillvalue=0)
    counts = [sum(column) for column in each_run]
    panel.plot([100 * count / sum(counts) for count in counts], marker=".", color=colour)
    panel.set(xlabel=f"Hops ({LABELS[axis].lower()}: {group[axis]:,})", ylabel="Lookups (%)")
    panel.xaxis.get_major_locator().set_params(integer=True)
