"""Swarms for tests: the real peer code, on loopback or in a seeded simulation."""

from ringway.testing.swarm import Swarm, open_swarm
from ringway_overlay.world.replay import simulate
from ringway_overlay.world.simulated import Conditions, SimulatedWorld

__all__ = ["Conditions", "SimulatedWorld", "Swarm", "open_swarm", "simulate"]
