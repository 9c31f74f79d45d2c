import contextvars
import dataclasses
import enum
import functools
import sys

import pytest
import trio

from ringway import (
    BadInput,
    BadSubject,
    Caller,
    NoServer,
    OutcomeUnknown,
    RemoteError,
    TooLarge,
    Unavailable,
    current_caller,
)
from ringway.calls import CALLS_SERVICE, MAX_VALUE, protocol
from ringway.inspection import Internals
from ringway.testing import open_swarm
from ringway.values import MAX_DEPTH
from tests.peers.pubsub.scenarios import every_overlay, on_swarm

from .support import Sleeper, echo, until


@every_overlay
@on_swarm(5)
async def test_a_server_is_found_at_once_by_a_caller_that_was_just_told_of_none(swarm, overlay):
    host, client = swarm.peers[0], await swarm.client()
    for server, caller in [(host, client), (client, host), (client, client), (host, host)]:
        began = trio.current_time()
        with pytest.raises(NoServer, match=r"nobody serves maths\.echo"):
            await caller.call("maths.echo")
        assert trio.current_time() - began < 2
        async with server.serve("maths.echo", echo):
            assert await caller.call("maths.echo", 7) == 7


@on_swarm(1)
async def test_values_arrive_as_they_were_sent(swarm):
    (peer,) = swarm.peers
    deep = functools.reduce(lambda inner, _: [inner], range(MAX_DEPTH), 0)
    plain = [None, True, 2**64 - 1, -(2**63), 0.1, "é", b"\xff", {b"k": {}, "k": ""}]
    async with peer.serve("echo", echo):
        for value in [*plain, plain, deep]:
            assert repr(await peer.call("echo", value)) == repr(value)
        level = enum.IntEnum("Level", "low").low
        assert await peer.call("echo", (level, memoryview(b"ab"))) == [1, b"ab"]


@on_swarm(1)
async def test_a_bad_request_is_refused_by_the_caller_and_a_bad_reply_by_the_server(
    swarm, monkeypatch
):
    monkeypatch.setattr(protocol, "MAX_ITEMS", 100)
    (peer,), cycle = swarm.peers, []
    cycle.append(cycle)
    unfit = [object(), 1j, 2**64, "\ud800", {1: 2}, cycle]
    cases = [*((each, BadInput) for each in unfit), (bytes(MAX_VALUE + 1), TooLarge)]
    cases.append(([0] * 100, TooLarge))
    async with peer.serve("pick", lambda number: cases[number][0]):
        for number, (value, error) in enumerate(cases):
            with pytest.raises(error, match="request"):
                await peer.call("pick", value)
            with pytest.raises(RemoteError, match=f"{error.__name__}: .*reply"):
                await peer.call("pick", number)


async def test_the_largest_value_goes_there_and_back_between_clients_on_udp():
    async with open_swarm(1) as swarm:
        server, caller = await swarm.client(), await swarm.client()
        async with server.serve("echo", echo):
            assert await caller.call("echo", bytes(MAX_VALUE)) == bytes(MAX_VALUE)


@on_swarm(1)
async def test_bad_arguments_are_refused(swarm):
    (peer,) = swarm.peers
    for attempt in (lambda: peer.serve("a.*", echo), lambda: peer.stub("")):
        with pytest.raises(BadSubject):
            attempt()
    for options in ({"concurrency": 0}, {"concurrency": 1.5}, {"idempotent": "no"}):
        with pytest.raises(BadInput):
            peer.serve("a", echo, **options)
    for handler in (None, sys):
        with pytest.raises(BadInput):
            peer.serve("a", handler)
    for timeout in (-1, "1", float("nan")):
        with pytest.raises(BadInput, match="timeout"):
            await peer.call("a", timeout=timeout)
    with pytest.raises(BadInput):
        current_caller()


class Unprintable(Exception):
    def __str__(self):
        raise RuntimeError


@on_swarm(1)
async def test_a_handlers_exception_reaches_its_caller_and_the_server_goes_on(swarm):
    errors = [ValueError("no"), SystemExit(3), Unprintable(), OSError("\ud800" * 9999), NoServer()]
    (peer,), runs = swarm.peers, []

    async def fail(number):
        runs.append(number)
        async with trio.open_nursery():
            raise errors[number]

    async with peer.serve("fail", fail, idempotent=True):
        for number, error in enumerate(errors):
            with pytest.raises(RemoteError) as caught:
                await peer.call("fail", number)
            assert caught.value.type_name == type(error).__name__
            assert number or (caught.value.message, str(caught.value)) == ("no", "ValueError: no")
    assert runs == list(range(len(errors)))


@dataclasses.dataclass
class Account:
    on_change: object
    balance: int = 0

    async def deposit(self, amount, *, times=1):
        self.balance += amount * times
        return self.balance

    @staticmethod
    def currency():
        return "EUR"

    @functools.cached_property
    def costly(self):
        raise AssertionError("a property was read")

    def _reset(self):
        self.balance = 0


@on_swarm(1)
async def test_a_stub_calls_an_objects_public_methods_and_nothing_else(swarm):
    (peer,) = swarm.peers
    stub = peer.stub("account")
    async with peer.serve("account", Account(print)):
        assert (await stub.deposit(2, times=3), await stub.currency()) == (6, "EUR")
        for method in ("_reset", "__init__", "balance", "on_change", "costly"):
            with pytest.raises(RemoteError, match=r"AttributeError: .* are currency, deposit"):
                await peer.call("account", {"method": method})
        with pytest.raises(RemoteError, match="TypeError"):
            await stub.deposit()
        with pytest.raises(RemoteError, match="through a stub"):
            await peer.call("account", 5)
        assert not hasattr(stub, "_reset")


@on_swarm(1)
async def test_a_handler_knows_its_caller_and_has_the_context_of_its_service(swarm):
    (host,), setting, seen = swarm.peers, contextvars.ContextVar("setting"), []
    kim = await swarm.client(host.invite(["call:who"], name="kim"))
    setting.set("set")
    async with host.serve("who", lambda _: seen.append((current_caller(), setting.get()))):
        await kim.call("who")
    assert seen == [(Caller(kim.id, "kim"), "set")]


@on_swarm(3)
async def test_a_deadline_and_a_cancellation_travel_through_a_handlers_own_call(swarm):
    a, b, c = swarm.peers
    deadlines, sleeper = [], Sleeper()

    async def inner(seconds):
        deadlines.append(trio.current_effective_deadline())
        await sleeper(seconds)

    async with c.serve("inner", inner), b.serve("outer", lambda n: b.call("inner", n)):
        deadline = trio.current_time() + 5
        with pytest.raises(OutcomeUnknown, match="timed out after 5 s"):
            await a.call("outer", 100, timeout=5)
        assert deadline <= deadlines[0] < deadline + 0.5
        async with trio.open_nursery() as nursery:
            nursery.start_soon(a.call, "outer", 100)
            await until(lambda: sleeper.started == 2)
            nursery.cancel_scope.cancel()
        await trio.sleep(0.5)
        assert sleeper.cancelled == 2


@on_swarm(1)
async def test_a_call_that_times_out_in_the_queue_is_known_not_to_have_run(swarm):
    (peer,), sleeper = swarm.peers, Sleeper()
    async with peer.serve("nap", sleeper, concurrency=1), trio.open_nursery() as nursery:
        nursery.start_soon(peer.call, "nap", 100)
        await until(lambda: sleeper.running)
        with pytest.raises(Unavailable, match="waiting for a server") as caught:
            await peer.call("nap", 0, timeout=50)
    assert not isinstance(caught.value, OutcomeUnknown)
    assert (sleeper.started, sleeper.cancelled) == (1, 0)


@on_swarm(3)
async def test_calls_share_readings_of_the_directory_and_leave_no_lease(swarm):
    caller = await swarm.client()
    async with swarm.peers[0].serve("echo", echo):
        began = trio.current_time()
        for number in range(100):
            await caller.call("echo", number)
        assert (
            Internals(caller).service(CALLS_SERVICE).client._server_lists["echo"].search.begun
            <= 1 + (trio.current_time() - began) / 3
        )
        assert sum(host.statistics().leases_held for host in swarm.peers) == 3
        assert [(each.kind, each.pattern) for each in await caller.adverts()] == [
            ("server", "echo")
        ]
