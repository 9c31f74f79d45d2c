"""Shared memory: a map that is replicated in a process group, under one of five models.

handle   what a program holds, and how each model passes writes on
replica  one member's copy, with the queues of the locks (pure)
"""

from ringway.memory.handle import MODELS, Memory, MemoryLock, Model

__all__ = ["MODELS", "Memory", "MemoryLock", "Model"]
