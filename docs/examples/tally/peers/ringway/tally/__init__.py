"""Tallies: how many distinct items have been added under a name in the last day.

A tally is kept on the disk of the one host that owns its name. It is not copied, so a new owner
starts from nothing.
"""

from ringway.tally.declaration import TALLY_SERVICE, TallyStatistics

__all__ = ["TALLY_SERVICE", "TallyStatistics"]
