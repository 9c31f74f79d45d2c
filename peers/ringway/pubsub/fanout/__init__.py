"""Sending one publisher's events to many subscriptions, directly or through a tree of relays.

The publisher and every `relay` run the same code: one level of the `tree`, with a forwarding
`table`. Each subscription is a `recipient` there, and is served by exactly one `downstream`: a
`direct` stream to the subscriber, or a `relayed` stream that it shares with others. A downstream's
`backlog` holds the unacknowledged events, and `backpressure` says how long a slow downstream is
waited for.
"""
