"""Whose word stops a host that seems to be out of reach, and what it is told."""

import pytest
import trio

from ringway import Unavailable
from ringway.lifecycle import run_peer
from ringway.testing import open_swarm, simulate
from ringway_overlay.link.datagrams import DatagramKind
from ringway_overlay.routing import reachability
from ringway_overlay.world.simulated import _SimulatedPort
from tests.peers.pubsub.scenarios import on_swarm
from tests.seeds import shifted


@pytest.fixture(autouse=True)
def frequent_checks(monkeypatch):
    monkeypatch.setattr(reachability, "_CHECK_INTERVAL", 10.0)


def lose_callbacks(world, ip):
    world.taps.append(lambda data, source, _: source[0] == ip and data[0] == DatagramKind.DIAL_BACK)


def refuse_callbacks(monkeypatch):
    """As a filter on the sending machine does."""
    send = _SimulatedPort.send
    monkeypatch.setattr(
        _SimulatedPort,
        "send",
        lambda port, data, to: data[0] != DatagramKind.DIAL_BACK and send(port, data, to),
    )


def test_a_host_whose_name_is_out_outlives_a_partition_and_merges_later(monkeypatch, caplog):
    async def main(world):
        def run_named(process, *, listen, **more):
            ip = process.machine.ip
            world.names[f"at-{ip}"] = [ip]
            return run_peer(process, listen=ip, announce=[f"at-{ip}"], **more)

        monkeypatch.setattr("ringway.testing.swarm.run_peer", run_named)
        async with open_swarm(3, world=world) as swarm:
            host, names = swarm.peers[2], dict(world.names)
            del world.names[f"at-{swarm.site(host).ip}"]
            swarm.partition([host])
            await trio.sleep(30)
            swarm.heal()
            await trio.sleep(30)
            assert "cannot resolve that name" in caplog.text
            assert "does not merge" in caplog.text
            world.names.update(names)
            await swarm.settle()

    simulate(main, seed=shifted(1))


@on_swarm(2)
async def test_one_witness_neither_ends_a_host_nor_keeps_it_from_restarting(swarm, world, caplog):
    filtered, healthy = swarm.peers
    lose_callbacks(world, swarm.site(filtered).ip)
    await trio.sleep(30)
    assert f"host {filtered.id.short} at {filtered.addresses[0]}. It goes on" in caplog.text
    await swarm.leave(healthy)
    await swarm.restart(healthy)
    await swarm.settle()


@on_swarm(3)
async def test_witnesses_that_cannot_send_stop_only_a_new_host_and_are_named(swarm, monkeypatch):
    refuse_callbacks(monkeypatch)
    await trio.sleep(30)
    await swarm.restart(swarm.peers[0])
    await swarm.settle()
    with pytest.raises(Unavailable, match="they could not send to it") as refusal:
        await swarm.add()
    assert all(host.id.short in str(refusal.value) for host in swarm.peers)


def test_a_host_that_has_only_been_dialled_is_told_where_it_is_seen(monkeypatch, caplog):
    async def main(world):
        def run_misplaced(process, *, founder, **more):
            return run_peer(process, founder=founder, announce=["10.9.9.9"] * founder, **more)

        monkeypatch.setattr("ringway.testing.swarm.run_peer", run_misplaced)
        async with open_swarm(1, world=world) as swarm:
            (first,) = swarm.peers
            ip, port = swarm.site(first).ip, first.addresses[0].split(":")[1]
            monkeypatch.setattr(swarm, "_some_hosts", lambda: [f"{ip}:{port}"])
            await swarm.add()
            await trio.sleep(20)
            assert f"at 10.9.9.9:{port}: they see it at {ip}." in caplog.text

    simulate(main, seed=shifted(1))
