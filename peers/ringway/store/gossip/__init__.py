"""Rumour mongering, after Demers et al., "Epidemic algorithms for replicated database maintenance".

A host that learns of a write tells one partner a round, until it loses interest. That is fast and
cheap, and misses a few hosts, which anti-entropy then finds. No guarantee rests on a rumour.

what is said    protocol, manner, hot
to whom         partners
telling         monger
hearing         intake, inquiry
"""

from ringway.store.gossip.hot_rumours import Direction, RumourPolicy
from ringway.store.gossip.mongering import RumourApplier, RumourMonger
from ringway.store.gossip.partners import Partners
from ringway.store.gossip.pull import OnDemandPull

__all__ = ["Direction", "OnDemandPull", "Partners", "RumourApplier", "RumourMonger", "RumourPolicy"]
