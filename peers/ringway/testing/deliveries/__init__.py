"""Checking the delivery promise, from what callers saw and nothing else."""

from ringway.testing.deliveries.record import Party
from ringway.testing.deliveries.recorder import Deliveries
from ringway.testing.deliveries.verdict import FAULTS, Verdict

__all__ = ["FAULTS", "Deliveries", "Party", "Verdict"]
