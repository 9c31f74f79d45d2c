"""The leader of a stream, a mailbox or the retained events believes nothing that a client says.

An exception in a state machine would stop the same replica on every host, so each odd request must
be refused by the leader, or else do no harm.
"""

import sys

import pytest
import trio
from msgspec import Raw
from msgspec.structs import replace

from ringway import BadInput, Denied, Error
from ringway.inspection import Internals
from ringway.metadata.protocol import OPEN_GROUP, OpenGroup
from ringway.pubsub.events import MAX_DATA
from ringway.pubsub.protocol import Gap, Interest, Origin, Published, RetainedPlace
from ringway.raft import GroupSpec
from ringway.streams import STREAMS_SERVICE, commands
from ringway.streams.commands import Attestation, Deposit, Fetch, LetterVerdict, NewEvent, Upload
from ringway.streams.definition import StartPoint
from ringway.streams.events import PIECE_SIZE, EventBatch, Pieces, StoredEvent
from ringway.streams.retained import commands as retained
from ringway_overlay.errors import Malformed
from ringway_overlay.packing import pack
from tests.peers.consistent.scenarios import client_with, unchecked
from tests.peers.locks.scenarios import refusal
from tests.peers.pubsub.scenarios import on_swarm

HUGE = 2**62  # the most that a number's type allows
READER, PIECES = bytes(commands.READER_ID_SIZE), bytes(16)
EVERYTHING = Interest(">")
BAD_TEXTS = "", "a..b", "t.>.x", "a b", "\0", "\U0010ffff" * 256


def event(seq, subject="t.x", attributes=None, data=b"", **options):
    return NewEvent(seq, Raw(pack(Published(seq, subject, attributes or {}, data))), **options)


async def set_scene(host):
    """The filters make the state machines decode what they store."""
    await host.create_stream("log", "t.*")
    await host.create_mailbox("fed", "t.*", "n IS NULL OR n > 0", stream="log")
    await host.create_mailbox("own", "t.*", max_deliveries=1)
    await host.publish("t.x", {"n": 1}, retain=True)
    await host.flush()
    registry = Internals(host).service(STREAMS_SERVICE).registry
    return {each.ref.name: each.settings for each in registry.entries()}


async def send(group, body):
    """Return the result, the refusal, or None for a question that waits."""
    is_command = isinstance(body, commands.StreamCommand | retained.RetainedCommand)
    with trio.move_on_after(1):
        try:
            return await (group.command if is_command else group.ask)(body, Raw)
        except Error as error:
            return error


async def assert_all_is_well(swarm):
    host = swarm.peers[0]
    assert not host.statistics().raft_replicas_stopped
    await host.publish("t.last", {"n": 7}, retain=True)
    await host.flush()
    async with host.stream("log", where="n = 7", follow=False) as events:
        assert [each.subject async for each in events] == ["t.last"]
    async with host.subscribe("t.last", retained=True) as events:
        assert (await events.receive()).attributes == {"n": 7}
    for name in ("fed", "own"):
        status = await host.mailbox(name).status()
        assert status.backlog > 0
        assert min(status.in_flight, status.delayed, status.dead) >= 0
    assert not host.statistics().raft_replicas_stopped


@on_swarm(1)
async def test_the_leader_says_who_published_and_when(swarm):
    (host,), scene = swarm.peers, await set_scene(swarm.peers[0])
    client = await client_with(swarm, "pub:t.y")
    forged = Attestation(Origin(host.id, b"", "the owner"), HUGE, HUGE, (scene["own"].ref.serial,))
    for name in ("log", "own"):
        deposit = Deposit([event(1, "t.y")], HUGE, forged)
        result = await unchecked(client, scene[name].ref.key).command(deposit, commands.Deposited)
        assert result == commands.Deposited(1, None, suspended=None)
    await unchecked(client, "retained").command(retained.Retain([event(1, "t.y")], forged), Raw)
    async with host.stream("log") as stream, host.subscribe("t.y", retained=True) as kept:
        honest, stored = await stream.receive(), await stream.receive()
        copies = stored, await kept.receive(), (await host.mailbox("own").peek())[1]
    name = Internals(client).trust.chain.name
    assert {(each.publisher, each.sender) for each in copies} == {(client.id, name)}
    assert (stored.time - honest.time).total_seconds() < 60


@pytest.mark.parametrize("claimed", [(), ((">",),)])
@on_swarm(1)
async def test_the_leader_says_which_scopes_limit_the_caller(swarm, claimed):
    await swarm.peers[0].publish("t.x", {"n": 1}, retain=True)
    client = await client_with(swarm, "pub:t.* where n > 1", "sub:t.* where n > 1")
    group, interest = unchecked(client, "retained"), Interest("t.*")
    for question in (
        retained.ListRetained(interest, claimed, None),
        retained.ReadRetainedChanges(interest, claimed, 0, HUGE),
    ):
        assert (await group.ask(question, retained.RetainedPage)).events == []
    assert not (
        await group.command(retained.Clear(interest, claimed, None), retained.Cleared)
    ).count
    replacing = retained.Retain([event(1, "t.x", {"n": 2})], None, claimed)
    assert await group.command(replacing, retained.Retained) == retained.Retained([], 0)


@on_swarm(1)
async def test_no_client_creates_the_group_of_a_stream_or_a_mailbox(swarm):
    context = Internals(await swarm.client()).context
    for name in ("stream/s 1", "mailbox/m 1", "retained/other"):
        await refusal(Denied, None, context.ask(OPEN_GROUP, OpenGroup(name, GroupSpec(name, 3))))


@on_swarm(1)
async def test_requests_that_contradict_themselves_or_their_group_are_refused(swarm):
    scene, client = await set_scene(swarm.peers[0]), await swarm.client()
    log, fed, own = (scene[name].ref for name in ("log", "fed", "own"))
    pieces, acknowledged = Pieces(PIECES, 1), [LetterVerdict((0, 1), commands.VerdictKind.ACK)]
    for home, body in [
        (log, commands.Missing()),
        (log, commands.Purge(own, False, None)),
        (own, commands.Peek(fed, False, 0, 1)),
        (own, commands.Seek(StartPoint())),
        (own, commands.ReadEvents(0, 9, EVERYTHING)),
        (own, commands.Exchange(own, READER, acknowledged, 0, Fetch(True, 1, False))),
        (log, Deposit([event(1, "u.x")], 0)),
        (log, Deposit([event(0)], 0)),
        (log, Deposit([event(2), event(1)], 0)),
        (log, Deposit([replace(event(1), seq=2)], 0)),
        (log, Deposit([NewEvent(1, Raw(pack(Gap(1, 1))))], 0)),
        (log, Deposit([NewEvent(1, Raw(b"\x95\0\x01\xa1\xff\x80\xc4\0"))], 0)),  # not UTF-8
        (log, Deposit([event(1, data=bytes(PIECE_SIZE + 1))], 0)),
        (log, Deposit([event(1, data=b"x", pieces=pieces)], 0)),
        (log, Deposit([event(seq, id="same", pieces=pieces) for seq in (1, 2)], 0)),
        (log, Upload(PIECES, MAX_DATA // PIECE_SIZE, b"")),
        (log, Upload(b"short", 0, b"")),
    ]:
        assert isinstance(await send(unchecked(client, home.key), body), Malformed), body
    await assert_all_is_well(swarm)


@on_swarm(1)
async def test_what_a_state_machine_could_not_use_is_refused_even_from_a_host(swarm):
    (host,), scene = swarm.peers, await set_scene(swarm.peers[0])
    log, fed, own = scene["log"], scene["fed"], scene["own"]
    unreadable = replace(fed, address=replace(fed.address, interest=Interest("t.*", "n >")))
    for home, *settings in [
        (own, log),
        (own, own, replace(fed, source=own.ref)),
        (log, log, own),
        (log, log, fed, fed),
        (log, log, unreadable),
    ]:
        result = await send(unchecked(host, home.ref.key), commands.Configure(HUGE, 0, settings))
        assert isinstance(result, BadInput | Malformed), settings
    junk = EventBatch(Origin(host.id, b"", ""), 0, 0).of([StoredEvent(1, pack(None))])
    page = commands.Import("", None, [commands.ImportedBatch(junk, 0, is_dead=False)])
    for group in (log.ref.key, "retained"):
        assert isinstance(await send(unchecked(host, group), page), Malformed)
    await assert_all_is_well(swarm)


def odd_stores(make):
    yield from (make([event(1, text)]) for text in BAD_TEXTS)
    yield make([event(1, pieces=Pieces(PIECES, MAX_DATA))])
    for index, data in [(63, b"x"), (0, b""), (0, b""), (1, b""), (0, b"xy"), (1, b"z")]:
        yield Upload(PIECES, index, data)
        yield commands.ReadPiece(PIECES, index)
    for seq, size in enumerate([1, 3, 2, 2], 1):
        yield make([event(seq, id="", pieces=Pieces(PIECES, size))])
    yield make([event(5, attributes={"n": 2**64 - 1, "": [{b"": float("nan")}]}, id="\0")])
    yield make([event(6, delay=1000 * 366 * 86_400), event(7, delay=1)])
    yield make([NewEvent(8, Raw(pack(Published(8, "t.x", {}, b"", RetainedPlace(HUGE, HUGE)))))])
    yield make([event(HUGE)])


def odd_readings(ref):
    for kind in commands.VerdictKind:
        for number, dead in [(0, False), (0, True), (HUGE - 1, True), (HUGE - 1, False)]:
            places = [(n, position) for n in (0, HUGE - 1) for position in (0, 1, 1, 2, HUGE)]
            verdicts = [LetterVerdict(place, kind, 1, "\0" * 1024) for place in places]
            yield commands.Exchange(ref, READER, [], number, Fetch(dead, 1024, dead), renews=True)
            yield commands.CallRoll(ref)
            yield commands.Exchange(ref, READER, verdicts, HUGE, None, dead, dead)
    for number in (0, HUGE):
        yield commands.Peek(ref, True, number, 1024)
        yield commands.Requeue(ref, number)
        yield commands.Purge(ref, False, number)
        yield commands.Purge(replace(ref, serial=number), False, None)
    yield commands.ReadMailboxState(replace(ref, kind="stream", name="log"))
    yield from (commands.CallRoll(replace(ref, name=text)) for text in BAD_TEXTS)


def odd_searches():
    interests = [*map(Interest, BAD_TEXTS), *(Interest(">", text) for text in BAD_TEXTS)]
    for interest in [EVERYTHING, Interest(">", "n LIKE '%'"), *interests]:
        yield "log", commands.ReadEvents(HUGE, 0, interest)
        yield "log", commands.ReadEvents(0, HUGE, interest)
        yield "retained", retained.ReadRetainedChanges(interest, (("a b",), ()), HUGE, HUGE)
        yield "retained", retained.ListRetained(interest, (), "\U0010ffff")
        yield "retained", retained.Clear(interest, (), "\0")
        yield "retained", retained.AwaitRetained(interest.pattern, HUGE)
    for start in StartPoint(HUGE), StartPoint(None, HUGE), StartPoint(HUGE, 0):
        yield "log", commands.Seek(start)


@on_swarm(1)
async def test_no_odd_request_stops_a_replica(swarm):
    scene, client = await set_scene(swarm.peers[0]), await swarm.client()
    groups = {name: unchecked(client, each.home.key) for name, each in scene.items()}
    groups["retained"] = unchecked(client, "retained")
    for name, body in [
        *((n, b) for n in ("log", "own") for b in odd_stores(lambda each: Deposit(each, HUGE))),
        *(("retained", b) for b in odd_stores(retained.Retain)),
        *((n, b) for n in ("fed", "own") for b in odd_readings(scene[n].ref)),
        *odd_searches(),
    ]:
        await send(groups[name], body)
        assert not swarm.peers[0].statistics().raft_replicas_stopped, body
    await trio.sleep(70)  # for the alarms that they have set
    await assert_all_is_well(swarm)


@pytest.mark.parametrize(
    "head",
    [b"\x97\0%c\xa3t.x\x80\xc4\0\xc0", b"\x96\0%c\xa3t.x\x80\xc4\0\x93\1\0"],
    ids=["event", "place"],
)
@on_swarm(1)
async def test_an_events_unknown_fields_are_not_stored(swarm, head):
    """They are skipped unchecked, so one could nest just too deep for a state machine's stack."""
    scene, client = await set_scene(swarm.peers[0]), await swarm.client()
    log, kept = unchecked(client, scene["log"].ref.key), unchecked(client, "retained")
    limit = sys.getrecursionlimit()
    for seq, depth in enumerate([100, *range(limit - 60, limit, 2)], 1):
        events = [NewEvent(seq, Raw(head % seq + b"\x91" * depth + b"\0"))]
        await send(log, Deposit(events, 0))
        await send(kept, retained.Retain(events))
    await assert_all_is_well(swarm)
    page = await log.ask(commands.ReadEvents(2, 3, EVERYTHING), commands.EventPage)
    assert page.batches[0].items == bytes(event(1).item)
