"""Tools for concurrent code that every layer shares. They know nothing of peers or of the network.

Use these in place of a loop of your own: `Backoff` and `jittered` to pause before a retry, `FanOut`
to ask several peers and go round the slow ones, and `ExpiringSet` to remember something for a time.
"""

from ringway_overlay.tasks.backoff import Backoff, jittered
from ringway_overlay.tasks.errors import EndpointClosed
from ringway_overlay.tasks.expiring import ExpiringSet
from ringway_overlay.tasks.fan_out import FanOut, Spawn
from ringway_overlay.tasks.nurseries import open_background, open_nursery
from ringway_overlay.tasks.signal import Signal
from ringway_overlay.tasks.single_flight import SingleFlight
from ringway_overlay.tasks.yield_budget import YieldBudget

__all__ = [
    "Backoff",
    "EndpointClosed",
    "ExpiringSet",
    "FanOut",
    "Signal",
    "SingleFlight",
    "Spawn",
    "YieldBudget",
    "jittered",
    "open_background",
    "open_nursery",
]
