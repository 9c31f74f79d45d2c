"""Checking the promises of mailboxes, from what callers saw and nothing else."""

from ringway.testing.mail.checker import FAULTS, Mail, MailVerdict, RecordedMailbox

__all__ = ["FAULTS", "Mail", "MailVerdict", "RecordedMailbox"]
