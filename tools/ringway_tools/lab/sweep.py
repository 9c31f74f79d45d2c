"""Running many experiments: on all cores, or on a Dask cluster."""

import contextlib
import os
from collections.abc import Iterator, Sequence
from multiprocessing.pool import ThreadPool

from ringway import Unavailable
from ringway_tools.extras import require
from ringway_tools.lab.worker import Job, run_apart, run_here
from ringway_tools.rows import Row

_DASK_TIMEOUT = 10.0


def sweep(jobs: Sequence[Job], dask: str | None) -> Iterator[Row]:
    """Yield each job's results, in order."""
    if dask:
        yield from _on_cluster(jobs, dask)
    elif len(jobs) == 1:
        yield run_here(jobs[0])
    else:
        # Runs in real time would disturb each other.
        at_once = 1 if jobs[0][0].on == "udp" else os.cpu_count()
        with ThreadPool(at_once) as pool:
            yield from pool.imap(run_apart, jobs)


def _on_cluster(jobs: Sequence[Job], address: str) -> Iterator[Row]:
    distributed = require("distributed", extra="dask")
    try:
        client = distributed.Client(address, timeout=_DASK_TIMEOUT)
    except (OSError, ValueError) as error:
        raise Unavailable(f"cannot reach a Dask scheduler at {address}: {error}") from None
    with contextlib.closing(client):
        for future in client.map(run_apart, jobs, pure=False):
            yield future.result()
