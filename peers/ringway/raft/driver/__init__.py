"""Running a host's replicas, on Trio.

host         the tasks that drive all of them, with one sync and one message for all
transport    the channels to other hosts, and who is in reach
replica      one group's core, tied to those two
leadership   what a leader does for its clients
transaction  a replica's work on its data, and its turn at the disk
snapshots    copying the data to a member that is too far behind
"""
