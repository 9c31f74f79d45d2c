"""Virtual synchrony, as state machines with no clock, disk or network.

It follows Birman, Schiper and Stephenson, "Lightweight Causal and Atomic Group Multicast" (1991).

messages   what members send to each other, and what the hosts tell them
multicast  one member in one view: the three orders, stability, and its part in the flush
member     one member from view to view
views      the hosts' side: who is in the next view, and where the present one ends
snapshots  Chandy and Lamport's algorithm, over the group's own messages
"""
