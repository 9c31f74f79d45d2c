"""The pub/sub benchmark: `run` is the host, and `sides` the publisher and the subscribers."""
