"""What the scenarios of streams and mailboxes share."""

import trio

from ringway.inspection import Internals
from ringway.metadata import METADATA_SERVICE
from ringway.raft import RAFT_SERVICE, host_of
from ringway.raft.storage.keyspace import Keyspace


async def filled(swarm, count, **limits):
    """The mailbox `m`, with so many events on `t.x`. Return the client that published them."""
    publisher = await swarm.client()
    await publisher.create_mailbox("m", "t.>", **limits)
    await publisher.publish_many((("t.x", {"n": n}, b"") for n in range(count)), wait="received")
    return publisher


async def work(box, quiet=2, pause=0):
    """Acknowledge events until none has come for so many seconds, and return their numbers."""
    numbers = []
    while letter := await maybe(box, quiet):
        await trio.sleep(pause)
        numbers.append(letter.attributes["n"])
        await letter.ack()
    return numbers


async def maybe(box, within):
    with trio.move_on_after(within):
        return await box.receive()
    return None


async def read_all(peer, name="m", quiet=2, **options):
    async with peer.mailbox(name, **options) as box:
        return await work(box, quiet)


def replica_of(host, group="mailbox/m"):
    running = Internals(host).service(RAFT_SERVICE).host.driver.running
    return next((each for name, each in running.items() if name.split()[0] == group), None)


def holders(swarm, group="mailbox/m"):
    """The voters that are up, with the leader first."""
    replicas = {host: replica for host in swarm.peers if (replica := replica_of(host, group))}
    leader = max(replicas, key=lambda h: (replicas[h].core.term, bool(replicas[h].leadership)))
    voters = {*map(host_of, replicas[leader].core.log.configuration.voters)}
    return [leader, *(host for host in replicas if host.id in voters and host is not leader)]


async def regain_voters(peer):
    """Wait until every group could lose another host."""
    await Internals(peer).service(METADATA_SERVICE).wait_for(lambda group: group.ok)


async def rows_on(host, group="mailbox/m"):
    """The keys of a state machine's own rows."""
    await trio.sleep(1)  # for the cache to be saved
    data = replica_of(host, group).record.data
    keys = await Internals(host).context.database.run(
        lambda db: [key for key, _ in Keyspace(db, data).scan()]
    )
    return [key for key in keys if key[0]]
