"""Benchmarks on real UDP, of what a user would compare with other libraries.

A benchmark's clients run in processes of their own, called sides: see `processes` and `protocol`.
"""
