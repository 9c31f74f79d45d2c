"""A real swarm under load and churn, for long enough to show losses and leaks.

The hosts run in two processes that do nothing else. This one has their clients, and all records.

what befalls the hosts   churn
what the clients do      events, keys and calls, for those that stay; visitors, for those that go
judging it               referee, for the promises; levels, for memory, tasks and descriptors
"""
