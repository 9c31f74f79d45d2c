"""One run of the kv workload, in a process of its own."""

import json

import trio

from ringway import Unavailable
from ringway_tools.bench.processes import open_side
from ringway_tools.rows import Row
from ringway_tools.system import RUN_MODULE
from rivals.kv.workload import FAIL, PEERS
from rivals.libraries import MODULES

RIVALS = ("kademlia", "opendht")

_TIMES = [f"{step}_{figure}_ms" for step in ("put", "get") for figure in ("cpu", "p50", "p99")]


async def measure_ours(operations: int, *options: str, fail: float = FAIL) -> Row:
    command = (*RUN_MODULE, "ringway_tools", "bench", "kv", "--json", *options)
    sizes = (f"--peers={PEERS}", f"--operations={operations}", f"--fail={fail}")
    done = await trio.run_process(
        (*command, *sizes), capture_stdout=True, check=False, start_new_session=True
    )
    if done.returncode:
        raise Unavailable(f"`ringway bench kv` exited with status {done.returncode}")
    whole = json.loads(done.stdout)
    row = {key: whole[key] for key in ("operations", *_TIMES)}
    row["failed"] = operations - whole["gets_right"]
    if after := whole.get("after_stop"):
        row["p99_after_stop_ms"] = after["p99_ms"]
        row["failed_after_stop"] = operations - after["right"]
    return row


async def measure_rival(operations: int, library: str) -> Row:
    async with open_side(f"rivals.kv.on_{MODULES[library]}", operations) as side:
        await side.send()
        return await side.receive(Row)
