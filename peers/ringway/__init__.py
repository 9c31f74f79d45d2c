"""Messaging and shared state for a fleet of Python programs, with no broker to run."""
