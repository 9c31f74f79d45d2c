"""Tools for concurrent code that every layer shares. They know nothing of peers or of the network.

Use these in place of a loop of your own: `Backoff` and `jittered` to pause before a retry, `FanOut`
to ask several peers and go round the slow ones, and `ExpiringSet` to remember something for a time.
"""

from ringway_overlay.tasks.backoff import Backoff, jittered
from ringway_overlay.tasks.expiring import ExpiringSet
from ringway_overlay.tasks.fan_out import FanOut, Spawn

__all__ = ["Backoff", "ExpiringSet", "FanOut", "Spawn", "jittered"]
