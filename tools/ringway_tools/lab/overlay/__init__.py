"""Experiments on routing: hop counts, mass failure, partitions, churn and idle cost."""
