"""The subscriber's side: from the network to the program that reads.

A peer has one `subscriber`, which accepts the streams of publishers and relays. Each `subscription`
has a `receiver`, which checks events and drops duplicates, and a bounded `queue` of unread events.
"""
