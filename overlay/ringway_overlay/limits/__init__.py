"""TODO"""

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
