"""The driver's use of the disk, and schedules on which `ringway lab raft` has found a bug."""

from unittest.mock import AsyncMock

import pytest
import trio

from ringway import Unavailable
from ringway.inspection import Internals
from ringway.raft import RAFT_SERVICE
from ringway.raft.core.messages import Checkpoint, InstallSnapshot
from ringway.raft.driver import snapshots
from ringway.raft.storage.keyspace import END
from tests.peers.pubsub.scenarios import on_swarm
from tests.peers.raft.scenarios import (
    bucket_of,
    create_bucket,
    driver_of,
    roles,
    rows_of,
    until,
    value,
)


@on_swarm(3)
async def test_a_leader_reads_what_it_has_applied_with_no_disk_and_saves_it_later(swarm):
    client = await create_bucket(swarm)
    await trio.sleep(1)
    leader = roles(swarm)[0]
    saved = rows_of(swarm, leader)
    await bucket_of(client).put("k", b"new")
    assert await value(client) == b"new"
    assert rows_of(swarm, leader) == saved
    await trio.sleep(1)
    assert b"new" in rows_of(swarm, leader)[b"kk"]


@on_swarm(2)
async def test_a_retired_leader_is_needed_until_its_removal_is_committed(swarm):
    leader, other = roles(swarm, "root")
    core = driver_of(leader).running["root"].core
    swarm.site(other).disk.stall()
    raft = Internals(leader).service(RAFT_SERVICE).host
    raft.rebalancer.retired = {leader.id}
    raft.rebalancer.review_all()
    await until(lambda: core.me not in core.log.configuration.members)
    assert raft.is_a_member
    swarm.site(other).disk.resume()
    await until(lambda: not raft.is_a_member)
    await until(lambda: swarm.leader() is other)


@on_swarm(3)
async def test_an_idle_leader_whose_disk_has_filled_yields_to_a_clients_write(swarm):
    client = await create_bucket(swarm)
    leader = roles(swarm)[0]
    swarm.site(leader).disk.is_full = True
    await trio.sleep(10)
    await bucket_of(client).put("k", b"new")
    assert await value(client) == b"new"
    assert roles(swarm)[0] is not leader


def test_a_snapshot_that_has_lost_count_of_its_changed_rows_is_never_completed(monkeypatch):
    """Entries go on being applied to the cache while the next page waits for the disk."""
    monkeypatch.setattr(snapshots, "_MAX_STALE_KEYS", 1)
    sender, end = snapshots.SnapshotSender(), InstallSnapshot(1, Checkpoint())

    def read_last_page_after_changes():
        sender.advance(None, [b"a", b"b"], end)
        sender.advance(None, [b"c"], end)
        sender.advance(snapshots.CopyStep([(b"a", b""), (b"b", b"")], END, set()), [], end)

    sender.advance(snapshots.CopyStep([], b"m", set()), [], end)
    with pytest.raises(Unavailable, match="changes faster"):
        trio.run(sender.send, AsyncMock(), read_last_page_after_changes)
