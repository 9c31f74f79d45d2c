"""Raft: a log on which a group of members agrees, though a minority of them fails.

`core` decides everything and touches nothing, `log` and `replication` are its tables, and
`protocol` has what members say to each other and write to their disks.
"""

from ringway.raft.core import ChangeRefused, LogWrite, NotLeader, Raft, Role
from ringway.raft.protocol import Checkpoint, Configuration, HardState, LogEntry, MemberId

__all__ = [
    "ChangeRefused",
    "Checkpoint",
    "Configuration",
    "HardState",
    "LogEntry",
    "LogWrite",
    "MemberId",
    "NotLeader",
    "Raft",
    "Role",
]
