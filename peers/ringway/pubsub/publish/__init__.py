"""The publisher's side: from a program's call to the log, and waiting for delivery.

An `advertisement` checks an event, or `batch` checks many. The `publisher` waits for room and
passes the event through its `queue` into the log. `leases` finds the subscriptions in the
directory, `subscribers` offers them the log's events, and `flush` says how far those events have
got.
"""
