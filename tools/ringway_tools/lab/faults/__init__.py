"""Every service at once, under every kind of fault.

`experiment` runs the three workloads that are here, with those of `lab.store` and `lab.mailbox`.
"""
