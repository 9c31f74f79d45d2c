"""Experiments that check the store's promises.

`experiments` runs the users of `workload`, and ends with `audit`. `replicas` reads the hosts'
disks, and `disks` uses it to tell which writes a wipe destroys.
"""
