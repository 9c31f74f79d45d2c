"""Three servers and laptops behind NATs, in network namespaces, with the installed command."""

import contextlib
import json
import subprocess
import time

import pytest

from tests.end_to_end.conftest import TIMEOUT, Machine
from tests.end_to_end.namespaces import Internet, needs_namespaces

pytestmark = needs_namespaces

EVENTS, SIZE = 50, 4000
LOSS = "meta l4proto udp numgen random mod 100 < 5 drop"
BLACK_HOLE = "meta length > 1280 drop"


class Fleet:
    """Set up as docs/guide/real-network.md says."""

    def __init__(self, stack, folder):
        self._stack, self._folder = stack, folder
        self.internet = Internet(stack)
        self.sites = [self.internet.site() for _ in range(3)]
        self.owner, *others = map(self.machine, self.sites)
        self.owner.run("init", "--name", "fleet")
        self.owner.start("peer", "--listen", "[::]:7400", until="ready")
        self.host_ticket = self.owner.run("invite", "--as-host").stdout
        for server in others:
            server.run("join", "-", input=self.host_ticket.encode())
            server.start("peer", until="ready")
        self.ticket = self.owner.run("invite", "--allow", "client").stdout

    def machine(self, namespace, ticket=None):
        machine = Machine(self._folder / namespace.name, namespace.inside)
        if ticket:
            machine.environment["RINGWAY_TICKET"] = ticket
        self._stack.callback(machine.clean_up)
        return machine

    def laptop(self, home, family=4):
        return self.machine(self.internet.laptop(home, family), self.ticket)


@pytest.fixture(scope="module")
def shared_fleet(tmp_path_factory):
    with contextlib.ExitStack() as stack:
        yield Fleet(stack, tmp_path_factory.mktemp("fleet"))


@pytest.fixture
def fleet(shared_fleet):
    yield shared_fleet
    shared_fleet.internet.router.nft("flush ruleset")


def exchange(reader, publisher, after_the_first=lambda: None):
    subject = reader.home.name  # a goodbye may be lost, and a stale lease would slow the next test
    limits = "--count", 1 + EVENTS, "--timeout", TIMEOUT
    sub = reader.start("sub", subject, "--json", *limits, until="subscribed")
    pub = publisher.start("pub", subject, "--file", "-", until=None, stdin=subprocess.PIPE)
    first, *rest = (json.dumps({"n": n, "pad": "x" * SIZE * bool(n)}) for n in range(1 + EVENTS))
    print(first, file=pub.stdin, flush=True)
    lines = [sub.stdout.readline()]
    after_the_first()
    print(*rest, sep="\n", file=pub.stdin)
    pub.stdin.close()
    lines += sub.stdout
    assert (sub.wait(), pub.wait()) == (0, 0), sub.stderr.read() + pub.stderr.read()
    assert [json.loads(line)["attributes"]["n"] for line in lines] == list(range(1 + EVENTS))


def wait_for_holes(*homes):
    deadline = time.monotonic() + TIMEOUT
    while not all(home.bytes_let_in("from_others") for home in homes):
        assert time.monotonic() < deadline, "no hole was punched"
        time.sleep(0.05)


@pytest.mark.parametrize(
    ("trouble", "family"),
    [("", 4), (LOSS, 4), (BLACK_HOLE, 4), (BLACK_HOLE, 6)],
    ids=["plain", "5% loss", "1,280 bytes", "IPv6"],
)
@pytest.mark.parametrize("way", ["direct", "forwarded"])
def test_events_pass_between_two_homes(fleet, way, trouble, family):
    fleet.internet.router.filter("forward", trouble)
    homes = [fleet.internet.home(symmetric=way == "forwarded") for _ in range(2)]
    reader, publisher = (fleet.laptop(home, family) for home in homes)
    if way == "direct":
        exchange(reader, publisher, lambda: wait_for_holes(*homes))
        assert homes[0].bytes_let_in("from_others") > EVENTS * SIZE / 2
    else:
        exchange(reader, publisher)
        assert homes[0].bytes_let_in("from_others") == 0
        assert homes[0].bytes_let_in("from_hosts") > EVENTS * SIZE


def test_a_host_forwards_between_ipv4_and_ipv6(fleet):
    homes = fleet.internet.home(), fleet.internet.home()
    exchange(fleet.laptop(homes[0], 4), fleet.laptop(homes[1], 6))
    assert homes[0].bytes_let_in("from_hosts") > EVENTS * SIZE


def test_a_host_answers_from_the_address_that_was_asked(fleet):
    """A NAT lets in nothing else."""
    site, router = fleet.sites[0], fleet.internet.router
    for family, second, first in (4, "198.19.0.1", site.ipv4), (6, "2001:db8:ffff::1", site.ipv6):
        site.ip(f"address add {second} dev lo")
        router.ip(f"route add {second} via {first}")
        address = f"[{second}]" if family == 6 else second
        router.filter("forward", f"udp dport 7400 ip{'6' * (family == 6)} daddr != {second} drop")
        fleet.laptop(fleet.internet.home(), family).run("lookup", "k", "--contact", address)


def test_a_host_behind_a_nat_is_told_so_though_it_announces_the_nats_address(fleet):
    home = fleet.internet.home()
    hidden = fleet.machine(fleet.internet.laptop(home), fleet.host_ticket)
    message = hidden.run("peer", "--announce", home.ipv4, status=3).stderr
    assert f"other hosts cannot reach this one at {home.ipv4}:7400" in message
    assert len(fleet.owner.json("members")) == 3
