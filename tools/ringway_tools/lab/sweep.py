"""Running many experiments: on all cores, or on a Dask cluster."""

import contextlib
import multiprocessing
import os
import pickle
import signal
import subprocess
import sys
from collections.abc import Iterator, Sequence

from ringway import Unavailable
from ringway_tools.extras import require
from ringway_tools.lab.experiments import Hops
from ringway_tools.lab.setup import Experiment, Row, Setup, run
from ringway_tools.lab.static import run_static

Job = tuple[Setup, Experiment]

_DASK_TIMEOUT = 10.0


def run_job(job: Job) -> Row:
    setup, experiment = job
    if setup.on == "static":
        assert isinstance(experiment, Hops), "only hops can be counted with no network"
        return run_static(setup, experiment)
    return run(setup, experiment)


def sweep(jobs: Sequence[Job], dask: str | None) -> Iterator[Row]:
    """Yield each job's results, in order."""
    if dask:
        yield from _on_cluster(jobs, dask)
    elif len(jobs) == 1:
        yield run_job(jobs[0])
    else:
        # Runs in real time would disturb each other. Each run gets a new process, for its memory.
        workers = 1 if jobs[0][0].on == "udp" else min(len(jobs), os.cpu_count() or 1)
        with multiprocessing.get_context("spawn").Pool(
            workers, signal.signal, (signal.SIGINT, signal.SIG_IGN), maxtasksperchild=1
        ) as pool:
            yield from pool.imap(run_job, jobs)


def _on_cluster(jobs: Sequence[Job], address: str) -> Iterator[Row]:
    distributed = require("distributed", extra="dask")
    try:
        client = distributed.Client(address, timeout=_DASK_TIMEOUT)
    except (OSError, ValueError) as error:
        raise Unavailable(f"cannot reach a Dask scheduler at {address}: {error}") from None
    with contextlib.closing(client):
        for future in client.map(_run_in_own_process, jobs, pure=False):
            yield future.result()


def _run_in_own_process(job: Job) -> Row:
    """A Dask worker has several threads, but simulations that share a process do not replay."""
    program = "import pickle, sys; from ringway_tools.lab.sweep import run_job; "
    program += "pickle.dump(run_job(pickle.load(sys.stdin.buffer)), sys.stdout.buffer)"
    done = subprocess.run(
        [sys.executable, "-Pc", program], input=pickle.dumps(job), capture_output=True
    )
    if done.returncode:
        raise Unavailable(f"a run failed on the cluster: {done.stderr.decode(errors='replace')}")
    row: Row = pickle.loads(done.stdout)
    return row
