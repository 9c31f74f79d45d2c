"""Experiments that check the store's promises.

the experiments   ordeal, replacement
their parts       part, workload, audit
looking inside    disks, convergence; tables
"""
