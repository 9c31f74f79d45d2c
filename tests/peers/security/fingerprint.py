"""All that a request could change at a peer, in parts that can be compared."""

from ringway.directory import DIRECTORY_SERVICE
from ringway.inspection import Internals
from ringway.raft import RAFT_SERVICE


def fingerprint(peer):
    parts = {
        "feeds": _recipients(Internals(peer).pubsub.publisher.subscribers.table),
        "inboxes": {
            number: _queue(each)
            for number, each in Internals(peer).pubsub.subscriber._receivers.items()
        },
        "store": {r.shard: (r.vector, r.membership, r.settled) for r in _replicas(peer)},
        "revocations": set(Internals(peer).trust.revoked),
    }
    if peer.addresses:
        router, shelves = (
            Internals(peer).router,
            Internals(peer).service(DIRECTORY_SERVICE).server._tables,
        )
        parts |= {
            "routing": (router.geometry.me, set(router.geometry.contacts())),
            "leases": {(place, e.listing) for place, replicas in shelves.items() for e in replicas},
            "relays": [_recipients(table) for table in Internals(peer).pubsub.relay_server.tables],
            "groups": _groups(peer),
        }
    return parts


def differences(before, after):
    return {part for part in before if before[part] != after[part]}


def _groups(peer):
    """Rows whose keys start with a zero byte are left out: the log, the clock and the clients."""
    driver = Internals(peer).service(RAFT_SERVICE).host.driver
    records = {
        name: (each.record.epoch, each.record.member) for name, each in driver.running.items()
    }
    query = "SELECT keyspace, key, substr(value, 5) FROM raft_rows"
    saved = driver.context.world.disk.memory.connect().execute(query)
    rows = {(keyspace, key): value for keyspace, key, value in saved}
    for replica in driver.running.values():
        cache = replica._rows
        rows |= {(replica.record.data, key): cache._rows.get(key) for key in cache.unsaved}
    kept = {row for row in rows.items() if row[0][1][0] and row[1] is not None}
    return records, kept, driver.highest_epoch


def _recipients(table):
    return {(recipient.key, recipient.selector, recipient.host) for recipient in table.recipients()}


def _queue(receiver):
    positions = {run: each.received for run, each in receiver._publishers.items() if each.received}
    return len(receiver.queue._items), receiver.queue.error, positions


def _replicas(peer):
    store = Internals(peer).store
    return store.server.context.replicas if store.server else store._copies._replicas
