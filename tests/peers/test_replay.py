import os
import subprocess
import sys

from tests.seeds import shifted

SCENARIO = """
import sys
from ringway.testing import open_swarm, simulate

async def main(world):
    for overlay in ("kademlia", "chord", "pastry", "can"):
        async with open_swarm(10, overlay, world=world) as swarm:
            a, b, *rest = swarm.peers
            guest = await swarm.client(a.invite(allow=["sub:quakes.>", "sub:tides.*"]))
            async with guest.subscribe("quakes.>", where="net IN ('us', 'ak')") as events:
                await swarm.kill(*rest[:3])
                for number in range(50):
                    await b.publish("quakes.us", {"net": "us", "number": number})
                    await events.receive()
            await swarm.restart(rest[0])
            await swarm.settle()
    return world.trace_hash()

print(simulate(main, seed=int(sys.argv[1]), loss=0.05, duplication=0.05, reordering=0.05))
"""


def test_one_seed_gives_one_trace_in_any_process():
    def start(seed, hash_seed):
        return subprocess.Popen(
            [sys.executable, "-c", SCENARIO, str(shifted(seed))],
            env=os.environ | {"PYTHONHASHSEED": str(hash_seed)},
            stdout=subprocess.PIPE,
        )

    runs = [start(7, 1), start(7, 2), start(7, 3), start(8, 1)]
    first, second, third, other = (run.communicate()[0].strip() for run in runs)
    assert [run.returncode for run in runs] == [0, 0, 0, 0]
    assert first == second == third != other
