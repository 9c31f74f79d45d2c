"""What the lab and the benchmarks report."""

from typing import Any

Row = dict[str, Any]  # one run: its inputs, and what it measured
