"""One run of a workload, between a publishing process and a subscribing one."""

import resource
import socket
import subprocess
from functools import partial

import trio

from ringway import Unavailable
from ringway_overlay.tasks import open_background
from ringway_tools.bench.processes import open_side
from ringway_tools.bench.protocol import Report
from ringway_tools.bench.pubsub.run import SIDES, exchange, score
from ringway_tools.bench.pubsub.workloads import Workload
from ringway_tools.rows import Row
from rivals import LOOPBACK
from rivals.libraries import BROKER, MODULES
from rivals.pubsub.sides import Job

RIVALS = ("pyzmq", "zenoh", "nats-py")


async def measure_ours(workload: Workload, *, batched: bool = False, narrow: bool = False) -> Row:
    sides = "rivals.pubsub.on_narrow_path" if narrow else SIDES
    sent, received, host_cpu = await exchange(workload, batched=batched, sides=sides)
    return score(workload, sent, received) | {"server_cpu_s": round(host_cpu, 3)}


async def measure_rival(workload: Workload, library: str, *, as_json: bool = False) -> Row:
    port = _free_port()
    if library != "nats-py":
        return await _exchange(workload, library, port, as_json)
    async with open_background() as nursery:
        await nursery.start(_run_broker, port)
        row = await _exchange(workload, library, port, as_json)
        before = _cpu_of_ended_children()
    return row | {"server_cpu_s": round(_cpu_of_ended_children() - before, 3)}


async def _exchange(workload: Workload, library: str, port: int, as_json: bool) -> Row:
    """The publisher reports last: its library may still be sending after the last call."""
    module = f"rivals.pubsub.on_{MODULES[library]}"
    job = partial(Job, address=f"{LOOPBACK}:{port}", workload=workload, as_json=as_json)
    async with (
        open_side(module, job("publisher")) as publisher,
        open_side(module, job("subscribers")) as subscribers,
    ):
        await publisher.send()
        await publisher.wait()
        await subscribers.send()
        received = await subscribers.receive(Report)
        await publisher.send()
        return score(workload, await publisher.receive(Report), received)


async def _run_broker(port: int, task_status: trio.TaskStatus[None]) -> None:
    command = (BROKER, "--addr", LOOPBACK, "--port", str(port))
    start = partial(
        trio.run_process, command, stderr=subprocess.PIPE, check=False, start_new_session=True
    )
    async with open_background() as nursery:
        process, log = await nursery.start(start), b""
        async with process.stderr:
            while b"Server is ready" not in log:
                if not (more := await process.stderr.receive_some()):
                    raise Unavailable(f"{BROKER} did not start: {log.decode(errors='replace')}")
                log += more
            task_status.started()
            await trio.sleep_forever()


def _free_port() -> int:
    with socket.create_server((LOOPBACK, 0)) as listener:
        return int(listener.getsockname()[1])


def _cpu_of_ended_children() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime
