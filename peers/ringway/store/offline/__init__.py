"""A client's own copies of `everywhere` buckets, with which it works when no host is in reach.

A copy is a replica like any host's, and travels in the same pages. The client tells a host its
vector, the host pulls what it lacks and answers with its own, and the client pulls in turn.
"""

from ringway.store.offline.copies import OfflineCopies, OfflineCopy, has_copies

__all__ = ["OfflineCopies", "OfflineCopy", "has_copies"]
