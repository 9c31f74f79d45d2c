"""`ringway mailbox`: creating, inspecting and reading mailboxes."""
