"""Locks, semaphores, barriers and elections, on one Raft group, with fencing tokens.

handles   what a program holds
client    the peer's session: its claims, and their heartbeat
protocol  commands, questions and their results
machine   the queues, on every replica
"""

from ringway.locks.client import Locked
from ringway.locks.declaration import LOCKS_SERVICE
from ringway.locks.handles import (
    Barrier,
    Fenced,
    Leader,
    LeaderWatch,
    Lock,
    LockClaim,
    fence_of,
    find_leader,
    list_claims,
    terms_of,
)
from ringway.locks.protocol import DEFAULT_TTL, LOCK, ClaimMode

__all__ = [
    "DEFAULT_TTL",
    "LOCK",
    "LOCKS_SERVICE",
    "Barrier",
    "ClaimMode",
    "Fenced",
    "Leader",
    "LeaderWatch",
    "Lock",
    "LockClaim",
    "Locked",
    "fence_of",
    "find_leader",
    "list_claims",
    "terms_of",
]
