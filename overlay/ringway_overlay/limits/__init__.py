"""Limits on what other peers can make this peer hold and do.

Hosts are trusted, so the limits apply to clients and to strangers' handshakes. A client can make
any number of keys, so its use counts against its tenant: all clients under one ticket that a host
issued. Processor time is charged by fixed estimates, so that a simulation replays.

quota, token_bucket   the two primitives: an amount that is held, and a rate
tenants               each tenant's account, and each link's meter on that account
cpu_budget            how a service charges a tenant for work
stream_memory         the memory of streams, which also sets their flow control
lease_memory          the memory of leases and subscriptions
handshakes            the time spent on handshakes, before any tenant is known
"""

from ringway_overlay.limits.cpu_budget import CpuBudgets
from ringway_overlay.limits.errors import Busy
from ringway_overlay.limits.lease_memory import (
    MemoryCharge,
    SharedMemoryQuota,
    content_weight,
    reading_cost,
)
from ringway_overlay.limits.quota import Quota

__all__ = [
    "Busy",
    "CpuBudgets",
    "MemoryCharge",
    "Quota",
    "SharedMemoryQuota",
    "content_weight",
    "reading_cost",
]
