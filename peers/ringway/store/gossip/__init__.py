"""Rumour mongering, after Demers et al., "Epidemic algorithms for replicated database maintenance".

A host that learns of a write tells one partner a round, until it loses interest. That is fast and
cheap, and misses a few hosts, which anti-entropy then finds. No guarantee rests on a rumour.

  protocol     the messages
  hot_rumours  which rumours are still worth telling, under each variant of the paper
  partners     whom a host tells
  mongering    the rounds of telling, and applying what is heard
  pull         fetching writes for a caller who cannot wait for their rumour
"""

from ringway.store.gossip.hot_rumours import Direction, RumourPolicy
from ringway.store.gossip.mongering import RumourMonger
from ringway.store.gossip.pull import OnDemandPull

__all__ = ["Direction", "OnDemandPull", "RumourMonger", "RumourPolicy"]
