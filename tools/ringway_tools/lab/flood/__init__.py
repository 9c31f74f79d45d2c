"""A simulated host under a flood, while honest clients go on using it.

A `rogue` client sends the floods of `handshakes`, `calls` and `pubsub`. `experiment` measures the
`honest` clients' work, and `gauges` the host's memory and processor time.
"""
