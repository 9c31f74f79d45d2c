"""Ringway's benchmarks on other libraries too, side by side. See docs/bench.md."""

LOOPBACK = "127.0.0.1"
