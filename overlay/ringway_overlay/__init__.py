"""How peers reach each other. Nothing here knows of events or buckets.

routing/   which host owns a key, and how a peer finds it
rpc/       calls and streams between peers
link/      encrypted, reliable links over UDP
limits/    what clients and strangers may use
access/    capabilities, tickets and revocations
world/     the network, disk, clock and randomness, real or simulated
tasks/     tools for concurrent code

Each package imports only those below it. The modules beside them are ids and encodings.
"""
