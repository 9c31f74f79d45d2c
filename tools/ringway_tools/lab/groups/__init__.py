"""Process groups under faults.

workload    members that pass money about, and audit it with snapshots
faults      crashes in mid-send and during a flush, and other faults that are aimed at members
experiment  `ringway lab groups`
"""
