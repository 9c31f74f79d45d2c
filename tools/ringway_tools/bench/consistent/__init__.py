"""Consistent buckets and locks, on hosts that each have a process and a disk."""
