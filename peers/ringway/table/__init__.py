"""A revisioned table on a Raft group."""

from ringway.table.errors import Changed, HistoryGone, LockLost

__all__ = ["Changed", "HistoryGone", "LockLost"]
