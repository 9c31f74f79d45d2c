"""Checking, after a restart, for how long a host was down: its wall clock may have been set.

Other holders know how long the same values have left. The host takes the median of their clocks and
its own and, of two middle ones, the clock that expires fewer values.
"""

import contextlib
import statistics
from sqlite3 import Connection

import trio

from ringway.store.hosting.protocol import TIME_LEFT, TtlSample
from ringway.store.shard import Dot, Replica, ReplicaSet
from ringway.store.shard.clock import CLOCK_TOLERANCE
from ringway_overlay.errors import Error
from ringway_overlay.link import Contact
from ringway_overlay.routing import HostRouter
from ringway_overlay.tasks import open_nursery

_MAX_SAMPLES = 32  # values whose time to live is compared
_MAX_HOSTS_ASKED = 4
_CHECK_TIMEOUT = 1.0  # for their answers. The host serves nothing meanwhile


async def check_clock(replicas: ReplicaSet, router: HostRouter) -> None:
    clock, rows = replicas.clock, await _longest_lived(replicas)
    samples = [TtlSample(replica.shard, dot) for replica, dot, _ in rows]
    errors = [0.0]

    async def ask(host: Contact) -> None:
        with contextlib.suppress(Error):
            answers = zip(rows, await router.call(host, TIME_LEFT, samples), strict=False)
            if times := [dies - left for (*_, dies), left in answers if left is not None]:
                errors.append(statistics.median_low(times) - clock.now())

    holders = (host for replica, *_ in rows if replica.view for host in replica.view.holders)
    hosts = {host.id: host for host in [*holders, *router.geometry.neighbours()]} if rows else {}
    hosts.pop(router.geometry.me.id, None)
    with trio.move_on_after(_CHECK_TIMEOUT):
        async with open_nursery() as nursery:
            for host in list(hosts.values())[:_MAX_HOSTS_ASKED]:
                nursery.start_soon(ask, host)
    if abs(error := statistics.median_low(errors)) > CLOCK_TOLERANCE:
        clock.set(clock.now() + error)


async def time_left(replicas: ReplicaSet, samples: list[TtlSample]) -> list[float | None]:
    def look_up(db: Connection, sample: TtlSample) -> float | None:
        if not (replica := replicas.get(sample.shard)):
            return None
        row = replica.rows(db).of_dot(sample.dot)
        # A copy of a value that had already expired is dated by its arrival.
        return row.ttl(replicas.clock.now()) if row and row.size is not None else None

    if not replicas.in_use.is_set():
        return []
    return await replicas.storage.database.run(lambda db: [look_up(db, each) for each in samples])


async def _longest_lived(replicas: ReplicaSet) -> list[tuple[Replica, Dot, float]]:
    query = """SELECT shard, writer, counter, dies FROM versions
        WHERE dies NOT NULL AND value NOT NULL ORDER BY dies DESC LIMIT ?"""
    if not (by_row := {replica.row: replica for replica in replicas}):
        return []
    rows = await replicas.storage.database.run(
        lambda db: db.execute(query, [_MAX_SAMPLES]).fetchall()
    )
    return [(by_row[row], (writer, counter), dies) for row, writer, counter, dies in rows]
