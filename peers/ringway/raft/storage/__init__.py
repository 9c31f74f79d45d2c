"""Raft in the host's database.

keyspace  an ordered map with a checksum on each row, for logs and for state machines' data
cache     a write-back cache of a state machine's keyspace
records   each replica's record, and what it counts for when the host starts
"""
