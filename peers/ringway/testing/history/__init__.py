"""Checking the store's promises, from what callers saw and never from dots or vectors.

keeping a history   recorder, record
judging it          verdict, which holds each read to what `knowledge` says it had to reflect
"""

from ringway.testing.history.checker import FAULTS, HistoryVerdict
from ringway.testing.history.operations import RecordedWrite
from ringway.testing.history.recorder import History, RecordedBucket

__all__ = ["FAULTS", "History", "HistoryVerdict", "RecordedBucket", "RecordedWrite"]
