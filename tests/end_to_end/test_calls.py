import json
import os
import signal

import pytest
import trio

import ringway
from ringway_tools.cli.common import terminal

from .conftest import TIMEOUT

# Does what its request says. `hang` starts a child, and tells its id.
SCRIPT = """
read -r line
case $line in
    fail) echo 'it broke' >&2; exit 7 ;;
    env) echo "$RINGWAY_CALLER_NAME ${RINGWAY_TICKET:-none} $1" ;;
    hang) sleep 600 & echo $! >&2; wait ;;
    *) printf '%s' "$line" ;;
esac
"""


@pytest.fixture(scope="module")
def server(in_swarm):
    ticket = in_swarm.run("invite", "--allow", "serve:tool").stdout.strip()
    in_swarm.environment["RINGWAY_TICKET"] = ticket
    command = "sh", "-c", SCRIPT, "tool", "$(word)"
    process = in_swarm.start("serve", "tool", "--", *command, until="serving tool")
    del in_swarm.environment["RINGWAY_TICKET"]
    return process


@pytest.fixture
def ticket(in_swarm, inline):
    allow = "--allow", "call:*", "--allow", "serve:python"
    return inline(in_swarm, "invite", *allow, "--name", "kim").stdout.strip()


def test_a_command_gets_the_request_as_it_is_and_never_a_ticket(in_swarm, inline, server, ticket):
    for data in ("$(id); `id`", '{"a":  1.0}'):
        assert inline(in_swarm, "call", "tool", data).stdout == data
    assert inline(in_swarm, "call", "tool", "env", ticket=ticket).stdout == "kim none $(word)\n"
    done = in_swarm.run("call", "tool", "--json", input=b"\xff")
    assert json.loads(done.stdout) == {"reply_base64": "/w=="}


def test_each_failure_has_its_exit_status(in_swarm, inline, server, ticket):
    failed = inline(in_swarm, "call", "tool", "fail", status=1)
    assert failed.stderr == "ringway: tool failed: CommandFailed: exit status 7: it broke\n"
    assert server.stderr.readline() == "it broke\n"
    assert "nobody serves" in inline(in_swarm, "call", "other", "x", status=3).stderr
    assert "timed out" in inline(in_swarm, "call", "tool", "x", "--timeout", 0, status=3).stderr
    assert "call:a.b" in inline(in_swarm, "call", "a.b", "x", status=4, ticket=ticket).stderr
    assert "serve:a" in inline(in_swarm, "serve", "a", "cat", status=4, ticket=ticket).stderr
    assert "no command" in inline(in_swarm, "serve", "a", "cat -n", status=2).stderr


def has_ended(pid):
    try:
        with open(f"/proc/{pid}/stat") as stat:
            return stat.read().split()[2] == "Z"
    except (FileNotFoundError, ProcessLookupError):
        return True


async def test_python_calls_a_command_and_cancelling_ends_all_its_processes(server, ticket):
    async with ringway.open_peer(ticket) as peer:
        for request in (b"12", "12", 12, {"a": [1, None]}):
            assert await peer.call("tool", request) == request
        async with trio.open_nursery() as nursery:
            nursery.start_soon(peer.call, "tool", "hang")
            child = int(await trio.to_thread.run_sync(server.stderr.readline))
            nursery.cancel_scope.cancel()
        with trio.fail_after(TIMEOUT):
            while not has_ended(child):  # noqa: ASYNC110 - nothing tells of it
                await trio.sleep(0.02)


async def test_the_command_line_calls_python(in_swarm, ticket):
    async def call(*arguments):
        return (await trio.to_thread.run_sync(in_swarm.run, "call", "python", *arguments)).stdout

    async with ringway.open_peer(ticket) as peer, peer.serve("python", lambda r: [repr(r)]):
        assert await call("[1, 2.5]") == '["[1, 2.5]"]\n'
        assert await call("hello", "--json") == '{"reply":["\'hello\'"]}\n'
        assert await call("12", "--bytes") == "[\"b'12'\"]\n"


def test_sigterm_is_a_normal_stop_from_the_moment_that_it_says_serving(
    in_swarm, inline, monkeypatch
):
    def answer_at_once(line):
        if line == "serving brief":
            signal.raise_signal(signal.SIGTERM)

    monkeypatch.setattr(terminal, "say", answer_at_once)
    inline(in_swarm, "serve", "brief", "cat", status=0)


def test_sigterm_lets_a_call_finish(in_swarm, tmp_path):
    os.mkfifo(fifo := tmp_path / "fifo")
    command = "sh", "-c", 'echo waiting >&2; cat "$0"', fifo
    server = in_swarm.start("serve", "slow", "--", *command, until="serving")
    caller = in_swarm.start("call", "slow", until=None)
    assert server.stderr.readline() == "waiting\n"
    server.send_signal(signal.SIGTERM)
    assert server.stderr.readline().startswith("finishing")
    fifo.write_text("done")
    assert caller.communicate(timeout=TIMEOUT) == ("done", "")
    assert (caller.returncode, server.wait(TIMEOUT)) == (0, 0)
