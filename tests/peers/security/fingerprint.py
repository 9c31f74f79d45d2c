"""All that a request could change at a peer, in parts that can be compared."""

from ringway.directory import DIRECTORY_SERVICE
from ringway.inspection import Internals


def fingerprint(peer):
    parts = {
        "feeds": _members(Internals(peer).pubsub.publisher.audience.table),
        "inboxes": {
            number: _inbox(each)
            for number, each in Internals(peer).pubsub.subscriber._intakes.items()
        },
        "store": {r.shard: (r.vector, r.view) for r in _shelf(peer)},
        "revocations": set(Internals(peer).trust.revoked),
    }
    if peer.addresses:
        router, shelves = (
            Internals(peer).router,
            Internals(peer).service(DIRECTORY_SERVICE).holder._shelves,
        )
        parts |= {
            "routing": (router.geometry.me, set(router.geometry.contacts())),
            "leases": {(place, e.listing) for place, shelf in shelves.items() for e in shelf},
            "relays": [_members(table) for table in Internals(peer).pubsub.relaying.tables],
        }
    return parts


def differences(before, after):
    return {part for part in before if before[part] != after[part]}


def _members(table):
    return {(member.key, member.selector, member.host) for member in table.members()}


def _inbox(intake):
    positions = {run: each.received for run, each in intake._sources.items() if each.received}
    return len(intake.inbox._items), intake.inbox.error, positions


def _shelf(peer):
    store = Internals(peer).store
    return store.service.site.shelf if store.service else store._copies._shelf
