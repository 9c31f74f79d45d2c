"""No key's seed and no bearer ticket shows in a log, an error, a `repr` or a child process."""

import gc
import logging
import os
import subprocess
import sys
import textwrap
import traceback
import types

import pytest
import trio

import ringway
from ringway import BadInput, Denied
from ringway.inspection import Internals
from ringway.network.choice import choose_network
from ringway.network.home import Home
from ringway_overlay.access import CLIENT, Credentials, Network, Ticket
from ringway_overlay.identity import Id, Identity
from ringway_tools.bench.protocol import Job
from ringway_tools.cli.root import run_command
from tests.peers.pubsub.scenarios import expect, on_swarm, send

ROOT, BEARER = (Identity(bytes(Id.of(each))) for each in (b"root", b"bearer"))
FOUNDER = Credentials.of_root(Network(ROOT.key, "test", "chord", {}), ROOT)
TICKET = FOUNDER.invite(BEARER, [CLIENT], name="alice").encode()
KEY = BEARER.to_file().decode().strip()

_WINDOW = 20  # characters


def forms_of(*keys, tickets=()):
    """A ticket's key is in its last 50 characters."""
    whole = [form for key in keys for form in (key.seed.hex(), repr(key.seed)[2:-1])]
    whole += [ticket[-50:] for ticket in tickets]
    return {form[n : n + _WINDOW] for form in whole for n in range(len(form) - _WINDOW + 1)}


def leaks(text, forms=frozenset(forms_of(BEARER, tickets=[TICKET]))):  # noqa: B008
    return any(form in text for form in forms)


@pytest.fixture
def run(monkeypatch, capfd):
    """Runs a command in this process, on a machine that has made a network."""
    Home().use(Home().create("fleet", "chord", {}))

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["ringway", *arguments])
        return run_command() or 0, "".join(capfd.readouterr())

    return run


def test_the_search_finds_a_secret_in_each_of_its_forms():
    assert all(map(leaks, [TICKET, TICKET[-30:], KEY, repr(BEARER.seed)]))
    assert not leaks(TICKET[:-50] + BEARER.key.hex())


@pytest.mark.parametrize("secret", [TICKET, textwrap.fill(TICKET, 72), KEY], ids=len)
@pytest.mark.parametrize(
    "command",
    [
        "@",
        "id @",
        "--network @ members",
        "--contact @ members",
        "sub t --ticket=@",
        "sub t --timeout @",
        "sub t --count @",
        "sub t --where @",
        "pub t --file @",
        "pub t --wait @",
        "pub t @",
        "kv @",
        "kv get k --bucket @",
        "init --name @",
        "init --set @",
        "init --overlay @",
        "peer --listen @",
        "peer --state @/",
        "invite --allow @",
        "invite --as-host --name @",
        "invite --as-host --to @",
        "invite --as-host --root-key @",
        "join - @",
        "join x@",
        "network use @",
        "swarm status --name @",
        "lab hops --peers @",
    ],
)
def test_a_command_does_not_repeat_a_secret_given_in_the_wrong_place(run, command, secret):
    if "--state" in command:
        secret = f"/dev/null/{secret}"  # so that no folder is made
    status, output = run(*(word.replace("@", secret) for word in command.split()))
    assert status
    assert output
    assert not leaks(output), output


def test_a_wrapped_ticket_that_the_shell_has_split_is_not_repeated(run):
    status, output = run("join", *textwrap.wrap(TICKET, 72, break_on_hyphens=False))
    assert (status, "unexpected extra arguments" in output) == (2, True)
    assert not leaks(output), output


def test_a_ticket_in_the_wrong_variable_is_not_repeated(run, monkeypatch):
    monkeypatch.setenv("RINGWAY_NETWORK", TICKET)
    assert run("members")[1].startswith("ringway: '<a ticket>' cannot name a network")


def test_showing_and_joining_with_a_ticket_do_not_repeat_it(run):
    for command in ["cap", "show"], ["cap", "show", "--json"], ["join"]:
        status, output = run(*command, TICKET)
        assert (status, leaks(output)) == (0, False)


@pytest.mark.parametrize("secret", [TICKET, KEY], ids=len)
@pytest.mark.parametrize(
    "mistake",
    [
        pytest.param(lambda _, s: ringway.open_peer(s[:-1]).__aenter__(), id="cut short"),
        pytest.param(lambda _, s: ringway.open_peer(network=s).__aenter__(), id="network"),
        pytest.param(lambda _, s: ringway.open_peer(contacts=s).__aenter__(), id="contact"),
        pytest.param(lambda peer, s: peer.bucket(s), id="bucket"),
        pytest.param(lambda peer, s: peer.invite([s]), id="right"),
        pytest.param(lambda peer, s: peer.invite([CLIENT], name=s), id="name"),
        pytest.param(lambda peer, s: peer.invite([CLIENT], to=s), id="key"),
        pytest.param(lambda peer, s: peer.session(s), id="session"),
        pytest.param(lambda peer, s: peer.renew(s), id="renewal"),
        pytest.param(lambda peer, s: peer.revoke(s), id="revocation"),
    ],
)
@on_swarm(1)
async def test_an_error_does_not_repeat_a_secret(swarm, mistake, secret):
    with pytest.raises(BadInput) as caught:
        await mistake(swarm.peers[0], secret)
    assert not leaks("".join(traceback.format_exception(caught.value)) + repr(caught.value))


def reachable(*roots):
    """Every object of ours that these refer to, however indirectly."""
    found, waiting = {}, list(roots)
    while waiting:
        each = waiting.pop()
        if id(each) not in found and not isinstance(each, type | types.ModuleType):
            found[id(each)] = each
            is_function = isinstance(each, types.FunctionType)
            waiting += (each.__closure__ or ()) if is_function else gc.get_referents(each)
    return [each for each in found.values() if type(each).__module__.startswith("ringway")]


@on_swarm(2)
async def test_nothing_in_a_peers_life_puts_a_secret_in_a_log_or_a_repr(swarm, caplog):
    caplog.set_level(logging.DEBUG)
    operator = swarm.peers[0]
    tickets = [operator.invite([CLIENT], ttl=ttl) for ttl in (75, 1000)]
    client = await swarm.client(tickets[0])
    async with client.subscribe("t.x") as events:
        await send(operator, [0])
        await expect(events, [0])
        await client.bucket("b").put("k", b"v")
        await trio.sleep(25)
        client.renew(tickets[1])
        objects = reachable(swarm, choose_network(tickets[1], None), Ticket.parse(tickets[0]))
        shown = "".join({repr(each) for each in objects})
        await operator.revoke(tickets[1])
        with pytest.raises(Denied) as denial:
            await events.receive()
    keys = [each for each in objects if isinstance(each, Identity)]
    assert {key.id for key in keys} > {
        client.id,
        operator.id,
        Internals(client).trust.credentials.network.id,
    }
    assert "expires at" in caplog.text
    assert not leaks(shown + caplog.text + repr(denial.value), forms_of(*keys, tickets=tickets))


def test_a_benchmarks_job_does_not_show_its_ticket():
    assert not leaks(repr(Job("publisher", TICKET, None, batched=False)))


@pytest.fixture
def children(monkeypatch):
    """The command line and the environment of each process that is started."""
    started = {}

    class Recorded(subprocess.Popen):
        def __init__(self, command, **options):
            super().__init__(command, **options)
            started[self] = repr((command, dict(options.get("env") or os.environ)))

    monkeypatch.setattr(subprocess, "Popen", Recorded)
    monkeypatch.setenv("RINGWAY_TICKET", TICKET)
    yield started.values()
    for child in started:
        child.wait(30)


@pytest.mark.parametrize("command", ["lab hops --peers 2 --seeds 2", "bench pubsub"])
def test_no_child_of_the_lab_or_a_benchmark_is_given_a_ticket(run, children, monkeypatch, command):
    monkeypatch.setattr("ringway_tools.lab.worker.RUN_MODULE", ("/bin/false",))
    monkeypatch.setattr("ringway_tools.bench.processes.RUN_MODULE", ("/bin/false",))
    run(*command.split())
    assert children
    assert not any("ringway1." in child for child in children)


def test_a_swarms_worker_is_given_no_secret_and_logs_none(run, children):
    try:
        status, output = run("swarm", "up", "-n", "1", "--detach", "--name", "local")
    finally:
        run("swarm", "down", "--name", "local")
    log = run("swarm", "logs", "--name", "local")[1]
    keys = [Identity.from_file(path.read_bytes(), path) for path in Home().folder.rglob("*.key")]
    assert (status, len(children), "started peer" in log) == (0, 1, True)
    assert not leaks(output + log + "".join(children), forms_of(BEARER, *keys, tickets=[TICKET]))
