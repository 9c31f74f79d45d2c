"""Every service at once, under every kind of fault.

the experiment   mixed
its parts        subscribers, callers, tickets; and those of `store` and `mailbox`
"""
