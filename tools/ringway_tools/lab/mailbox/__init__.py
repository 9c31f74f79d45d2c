"""The experiment that checks the promises of mailboxes.

the experiment   ordeal
its parts        part; publishers, readers
looking inside   targets
"""
