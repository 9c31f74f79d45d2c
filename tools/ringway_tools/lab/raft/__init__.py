"""Consistent buckets and locks, under faults that are aimed at their Raft groups.

experiments  the run under faults, and the root group's survival of a mass crash
workload     the users, judged by what their calls returned and nothing else
monitor      what the lab sees inside the groups: their critical moments, and Raft's own promises
targets      where and when the nemesis strikes
"""
