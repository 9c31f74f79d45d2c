"""Lookups of random keys from random hosts, in an overlay that has converged."""

import dataclasses
import functools
from importlib import metadata
from random import Random

import trio

from ringway.testing import Swarm
from ringway_overlay.world import open_nursery
from ringway_tools.lab.setup import Setup
from ringway_tools.lab.tally import Tally


def run_hops(setup: Setup, lookups: int) -> dict[str, object]:
    # Real peers share one processor, so side by side they would measure each other.
    at_once = setup.peers if setup.on == "sim" else 1
    figures = setup.run(functools.partial(measure, lookups=lookups, at_once=at_once))
    return {"version": metadata.version("ringway"), **dataclasses.asdict(setup), **figures}


async def measure(swarm: Swarm, random: Random, lookups: int, at_once: int) -> dict[str, object]:
    tally, hosts, waiting = Tally(), swarm.peers, iter(range(lookups))
    began, before = trio.current_time(), [host.statistics() for host in hosts]

    async def look_up() -> None:
        for _ in waiting:
            await tally.look_up(swarm, random.choice(hosts), random)

    async with open_nursery() as nursery:
        for _ in range(at_once):
            nursery.start_soon(look_up)
    peer_seconds = len(hosts) * (trio.current_time() - began)
    pairs = [(host.statistics(), old) for host, old in zip(hosts, before, strict=True)]
    sent = {
        "bytes_per_peer_s": sum(new.bytes_sent - old.bytes_sent for new, old in pairs),
        "datagrams_per_peer_s": sum(new.datagrams_sent - old.datagrams_sent for new, old in pairs),
    }
    return tally.summary() | {k: round(n / peer_seconds, 2) if n else 0.0 for k, n in sent.items()}
