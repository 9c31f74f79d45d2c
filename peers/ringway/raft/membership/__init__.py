"""Which hosts have a group's replicas, as hosts come and go.

plan        the next safe change of membership. Pure
rebalancer  a leader takes those steps
candidates  the hosts that could be members, and the choice among them
departure   a host that is leaving waits until its groups can do without it
admin       a host makes, reports and stops replicas when another asks
discovery   finding a group's hosts by its name
copies      what a group's replicas show about its history. Pure
recovery    a new epoch, when the majority is lost
"""
