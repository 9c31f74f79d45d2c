"""Mailboxes: named subscriptions whose events wait in a shard until a reader acknowledges them.

Their definitions are in a bulletin, which publishers read from a host. A publisher sends each
mailbox its events in parcels. The shard's steward stores those, and lends their events to readers.

    publishing   dispatch, courier, outbox
    reading      mailbox, reader, letter
    for both     mailboxes, definition, protocol
    answering    hosting/
"""

from ringway.mailbox.definition import NoSuchMailbox
from ringway.mailbox.dispatch import Dispatch
from ringway.mailbox.hosting import PostOffice
from ringway.mailbox.letter import Letter
from ringway.mailbox.mailbox import Mailbox, MailboxStatus
from ringway.mailbox.mailboxes import Mailboxes

__all__ = [
    "Dispatch",
    "Letter",
    "Mailbox",
    "MailboxStatus",
    "Mailboxes",
    "NoSuchMailbox",
    "PostOffice",
]
