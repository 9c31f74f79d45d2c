"""Ringway's benchmarks on other libraries too, side by side. See docs/reference/bench.md."""

LOOPBACK = "127.0.0.1"
