"""The seam: what a peer makes of its services' declarations."""

import contextlib
import dataclasses

import pytest

from ringway import Denied, Statistics, Unavailable
from ringway import peer as peer_module
from ringway.inspection import Internals
from ringway.lifecycle import run_peer
from ringway.peer import RIGHTS, SERVICES
from ringway.service import Declaration
from ringway_overlay.access import HOST, INSPECT, MEMBER, Credentials, Ticket
from ringway_overlay.rpc import Method
from ringway_overlay.world.schemas import Schema
from tests.peers.pubsub.scenarios import on_swarm

DECLARED = [method for service in SERVICES for method in service.methods]


@pytest.fixture
def add_service(request):
    def add(declaration):
        peer_module.SERVICES.append(declaration)
        request.addfinalizer(lambda: peer_module.SERVICES.remove(declaration))
        return declaration

    return add


@on_swarm(1)
async def test_services_serve_just_the_methods_that_they_declare(swarm):
    peers = [Internals(peer) for peer in (swarm.peers[0], await swarm.client())]
    served = {method for peer in peers for method in peer.rpc.methods}
    of_the_overlay = {
        method
        for method in served
        if method.right in (HOST, INSPECT, MEMBER) and method not in DECLARED
    }
    assert served - of_the_overlay == set(DECLARED)
    prefixes = {method.name.partition(".")[0] for method in DECLARED}
    assert not prefixes & {method.name.partition(".")[0] for method in of_the_overlay}


@on_swarm(1)
async def test_each_declared_method_refuses_a_caller_without_its_right_unread(swarm):
    (host,) = swarm.peers
    target, served = Internals(host).endpoint.contact, Internals(host).rpc.methods
    for method in DECLARED:
        assert method.right in (HOST, INSPECT, MEMBER, *RIGHTS), method.name
        if method.right != MEMBER and method in served:
            guest = await swarm.client(host.invite(["sub:t" if method.right == "pub" else "pub:t"]))
            with pytest.raises(Denied, match="is missing"):
                await Internals(guest).rpc.call(target, Method(method.name, str, str, right=""), "")
            await swarm.leave(guest)


@on_swarm(1)
async def test_every_statistic_is_counted_by_one_service_and_explained(swarm):
    host = Internals(swarm.peers[0])
    counted = [
        field.name
        for service in SERVICES
        if service.statistics
        for field in dataclasses.fields(service.statistics(host.service(service)))
    ]
    assert len(counted) == len(set(counted)) > 0
    assert all(field.metadata["meaning"] for field in dataclasses.fields(Statistics))


@on_swarm(1)
async def test_a_services_tables_are_made_and_then_migrated(swarm, add_service):
    migrations = [["CREATE TABLE pets (name TEXT)", "INSERT INTO pets VALUES ('Rex')"]]
    tables = Schema("pets", migrations)
    add_service(Declaration(open=lambda context: contextlib.nullcontext(), tables=tables))

    def read(host):
        database = Internals(host).context.database
        return database.run(lambda db: db.execute("SELECT * FROM pets").fetchall())

    host = await swarm.add()
    assert await read(host) == [("Rex",)]
    await swarm.kill(host)
    migrations.append(["ALTER TABLE pets ADD COLUMN legs INTEGER DEFAULT 4"])
    assert await read(await swarm.restart(host)) == [("Rex", 4)]


@pytest.mark.parametrize(
    ("error", "flushes"),
    [
        (None, ["full"] * 2),
        (SystemExit, ["full"] * 2),
        (KeyError, ["brief"] * 2),
        (KeyboardInterrupt, []),
    ],
)
@on_swarm(1)
async def test_every_service_flushes_before_any_closes_though_one_fails(
    swarm, world, add_service, error, flushes
):
    ran = []

    @contextlib.asynccontextmanager
    async def open_noting(context):
        try:
            yield
        finally:
            ran.append("close")

    async def flush(_):
        ran.append("full")
        raise Unavailable("it could not")

    async def flush_briefly(_):
        ran.append("brief")

    for _ in range(2):
        add_service(Declaration(open=open_noting, flush=flush, flush_briefly=flush_briefly))
    ticket = Ticket.parse(swarm.peers[0].invite(["client"]))

    async def program():
        async with run_peer(world.boot(), Credentials.redeem(ticket), ticket.contacts):
            if error:
                raise error

    with pytest.raises(Unavailable if "full" in flushes else error):
        await program()
    assert ran == [*flushes, "close", "close"]


@on_swarm(2)
async def test_a_host_that_has_left_says_so_at_once(swarm):
    await swarm.leave(host := swarm.peers[1])
    for ask in lambda: host.lookup("k"), host.members:
        with pytest.raises(Unavailable, match="closed"):
            await ask()
