"""A host's part in mailboxes.

office     admits each request, and takes it to the registry or to a postbox
registry   the definitions, which every host has; quota
postboxes  those of which this host is the primary, and their upkeep
postbox    one mailbox at its primary: each request as one write
intake     deposits that wait to share a write
sorting    what each of those writes is
ledger     a mailbox's rows in its shard
marks      how a repeat is known
loans      which reader has which events, in memory
"""

from ringway.mailbox.hosting.office import PostOffice

__all__ = ["PostOffice"]
