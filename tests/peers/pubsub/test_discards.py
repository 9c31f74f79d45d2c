"""An exception does not throw published events away, and no event is discarded in silence."""

import contextlib
import re

import pytest
import trio

from ringway import Missed, Unavailable
from ringway.inspection import Internals
from ringway.lifecycle import run_peer
from ringway.pubsub.publish.publisher import BRIEF_FLUSH_TIMEOUT
from tests.peers.pubsub.scenarios import drain, on_swarm, send


@contextlib.asynccontextmanager
async def own_peer(swarm, world):
    """A client whose block is in the test's own task, and a function that cuts it off."""
    await swarm.leave(former := await swarm.client())
    machine = world.add_machine()
    credentials, contacts = Internals(former).trust.credentials, swarm.peers[0].addresses
    async with run_peer(world.boot(machine), credentials, contacts) as peer:
        yield peer, lambda: world.partition([machine])


def discarded(caplog, reason=""):
    found = re.findall(rf"discarded ([\d,]+) queued events?: .*{reason}", caplog.text)
    return [int(count.replace(",", "")) for count in found]


@pytest.mark.parametrize(
    "error",
    [KeyError("row"), ExceptionGroup("", [OSError()]), BaseExceptionGroup("", [SystemExit()])],
)
@on_swarm(3, aged=True, loss=0.05)
async def test_an_exception_leaves_a_peer_after_its_events(swarm, world, caplog, error):
    host = swarm.peers[0]
    await host.create_mailbox("jobs", "t.x")

    async def program():
        async with own_peer(swarm, world) as (peer, _):
            await send(peer, range(100), size=1000)
            raise error

    async with host.subscribe("t.x") as events:
        with pytest.raises(type(error)) as raised:
            await program()
        assert await drain(events, 30) == list(range(100))
    assert (repr(raised.value), raised.value.__context__) == (repr(error), None)
    assert (await host.mailbox("jobs").status()).backlog == 100
    assert not discarded(caplog)


@on_swarm(3, aged=True)
async def test_an_exception_leaves_an_advertisement_after_its_events(swarm):
    a, b, _ = swarm.peers
    async with a.subscribe("t.x"):
        with contextlib.suppress(KeyError):
            async with b.advertise("t.x") as out:
                await send(out, range(50), size=1000)
                raise KeyError
        assert a.statistics().events_received == 50


@pytest.mark.parametrize("cancelled_after", [1, 100])
@on_swarm(3, aged=True)
async def test_a_flush_that_cannot_succeed_neither_holds_up_nor_replaces_the_exception(
    swarm, world, caplog, cancelled_after
):
    await swarm.peers[0].create_mailbox("jobs", "t.x")
    error, raised_at = KeyError("row"), []

    async def program():
        with trio.CancelScope() as scope:
            async with own_peer(swarm, world) as (peer, cut_off), peer.advertise("t.x") as out:
                await out.publish("t.x", wait="received")
                cut_off()
                await send(out, range(7))
                raised_at.append(trio.current_time())
                scope.relative_deadline = cancelled_after
                raise error

    with pytest.raises(KeyError) as raised:
        await program()
    assert (raised.value, error.__context__) == (error, None)
    waited = trio.current_time() - raised_at[0]
    assert waited == pytest.approx(min(cancelled_after, BRIEF_FLUSH_TIMEOUT), abs=0.5)
    assert discarded(caplog, "the peer closed") == [7]


@on_swarm(3, aged=True)
async def test_a_cancelled_peer_closes_at_once_and_counts_each_event_once(swarm, world, caplog):
    a, b, _ = swarm.peers
    await a.create_mailbox("jobs", "t.x")
    async with a.subscribe("t.x"), b.subscribe("t.x"):
        with trio.CancelScope() as scope:
            async with own_peer(swarm, world) as (peer, cut_off):
                await peer.publish("t.x", wait="received")
                cut_off()
                await send(peer, range(1234))
                began = trio.current_time()
                scope.cancel()
                await trio.sleep_forever()
    assert trio.current_time() - began < 0.5
    assert discarded(caplog) == [1234]


@on_swarm(3, aged=True)
async def test_a_last_flush_that_fails_warns_but_a_simulated_crash_cannot(swarm, caplog):
    await swarm.peers[0].create_mailbox("jobs", "t.x")
    leaving, crashing = clients = await swarm.client(), await swarm.client()
    for client in clients:
        await client.publish("t.x", wait="received")
        swarm.partition([client])
    await send(leaving, range(3))
    await send(crashing, range(5))
    await swarm.kill(crashing)
    with pytest.raises(Unavailable):
        await swarm.leave(leaving)
    assert discarded(caplog) == [3]


@on_swarm(2, aged=True)
async def test_a_slow_subscribers_losses_are_added_up_and_left_for_the_next_flush(
    swarm, small_buffers, caplog
):
    a, b = swarm.peers
    async with a.subscribe("t.x") as events:
        with contextlib.suppress(KeyError):
            async with b.advertise("t.x", slow="skip") as out:
                await send(out, range(2000), size=1000)
                raise KeyError
        missed = sum(each.count for each in await drain(events, 15) if isinstance(each, Missed))
        with pytest.raises(Unavailable, match=f"missed {missed:,}"):
            await b.flush()
    counts = discarded(caplog, "too slow")
    assert (sum(counts), len(counts)) == (missed, 2)


@on_swarm(2, aged=True)
async def test_events_for_a_subscriber_that_has_crashed_are_counted(swarm, caplog):
    host, reader = swarm.peers[0], await swarm.client()
    async with reader.subscribe("t.x"):
        await host.publish("t.x", wait="received")
        await swarm.kill(reader)
    await send(host, range(4))
    await host.flush()
    assert discarded(caplog, "stopped answering") == [4]


@on_swarm(3, aged=True)
async def test_events_for_a_mailbox_that_is_removed_are_counted(swarm, caplog):
    host, client = swarm.peers[0], await swarm.client()
    await host.create_mailbox("jobs", "t.x", max_events=1)
    await client.publish("t.x", wait="received")
    await send(client, range(6))
    await trio.sleep(2)
    await host.remove_mailbox("jobs")
    await client.flush()
    assert discarded(caplog, "mailbox jobs") == [6]


@on_swarm(3, aged=True)
async def test_events_that_a_renewal_forfeits_are_counted(swarm, caplog):
    host = swarm.peers[0]
    await host.create_mailbox("jobs", "t.>")
    client = await swarm.client(host.invite(["pub:t.>"]))
    await client.publish("t.x", wait="received")
    swarm.partition([client])
    await send(client, range(2), "t.x")
    await send(client, range(3), "t.y")
    client.renew(host.invite(["pub:t.x"], to=client.key))
    assert discarded(caplog, "renewed") == [3]
