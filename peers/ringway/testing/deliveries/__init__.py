"""Checking the delivery promise, from what callers saw and nothing else."""

from ringway.testing.deliveries.checker import FAULTS, Deliveries, Participant, Verdict

__all__ = ["FAULTS", "Deliveries", "Participant", "Verdict"]
