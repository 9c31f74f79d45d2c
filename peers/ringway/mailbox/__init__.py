"""Mailboxes: named subscriptions whose events wait in a shard until a reader acknowledges them.

Their definitions are in a bulletin, which publishers read from a host. A publisher sends each
mailbox its events in parcels. The shard's primary stores those, and lends their events to readers.

    publishing   dispatch, courier, outbox
    reading      mailbox, reader, letter
    for both     mailboxes, definition, protocol
    answering    hosting/
"""

from ringway.mailbox.declaration import MAILBOX_SERVICE
from ringway.mailbox.definition import NoSuchMailbox
from ringway.mailbox.dispatch import MailboxDispatcher
from ringway.mailbox.letter import Letter
from ringway.mailbox.mailbox import Mailbox, MailboxStatus

__all__ = [
    "MAILBOX_SERVICE",
    "Letter",
    "Mailbox",
    "MailboxDispatcher",
    "MailboxStatus",
    "NoSuchMailbox",
]
