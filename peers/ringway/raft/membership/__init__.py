"""Which hosts have a group's replicas, as hosts come and go.

plan        the next safe change of membership. Pure
rebalancer  a leader takes those steps, and a host that is leaving waits for them
admin       a host makes, reports and stops replicas when another asks
discovery   finding a group's hosts by its name
recovery    a new epoch, when the majority is lost
"""
