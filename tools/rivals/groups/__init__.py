"""Totally ordered messages in a process group, beside the ordered publishes of JetStream."""
