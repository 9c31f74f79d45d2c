"""Experiments on the overlay, run on the code that is deployed."""
