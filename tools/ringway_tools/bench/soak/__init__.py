"""A real swarm under load and churn, for long enough to show losses and leaks.

The hosts run in two processes that do nothing else. This process has their clients and the records.

run        the whole soak
churn      hosts that crash, leave and retire
load       what the lasting clients do
visitors   clients that come and go
checker    judges the promises
leaks      judges memory, tasks and descriptors
"""
