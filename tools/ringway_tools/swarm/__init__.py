"""Local swarms: real peers on loopback, spread over worker processes.

There is no supervisor. A swarm is a saved network with a plan, and each command finds the workers
through the locks that they hold and talks to them over Ringway's own link.
"""
