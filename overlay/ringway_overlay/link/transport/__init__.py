"""Reliable streams over encrypted packets, after QUIC (RFC 9000 and RFC 9002).

This package does no I/O and reads no clock: datagrams and the time go in, and datagrams and a
deadline come out. Start at `connection`, which joins the other modules.
"""
