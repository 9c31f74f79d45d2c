"""`ringway kv`: the replicated store, in a session that lasts from one command to the next."""
