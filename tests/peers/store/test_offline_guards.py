"""What a host refuses of a client that does not check itself."""

import pytest
from msgspec.structs import replace

from ringway import BadInput, Denied, Unavailable
from ringway.inspection import Internals
from ringway.store.protocol import DOWNLOAD, MAX_WRITERS, OFFER, UPLOAD, CopyOffer
from ringway.store.shard import WHOLE, ShardId
from ringway.store.shard.records import Bookmark, Item, Page, PullCursor
from ringway.store.shard.transfer import Pull, Pulled
from tests.peers.pubsub.scenarios import on_swarm

from .scenarios import replicas_of, value
from .test_offline import becomes, with_copy

WRITER = b"a writer"
ITEM = Item(WRITER, 1, "k", b"forged")
PAGE = Page(WHOLE, {WRITER: 1}, [ITEM])
UNFINISHED = replace(PAGE, bookmark=Bookmark({}, False, 0))


async def upload(swarm, client, *pages):
    waiting = list(pages)
    Internals(client).rpc.serve(UPLOAD, lambda *_: Pulled([waiting.pop(0)], 1))
    await Internals(client).rpc.call(swarm.contacts()[0], OFFER, CopyOffer("b", pages[0].vector))


@on_swarm(1)
async def test_a_client_copies_only_an_everywhere_bucket_that_is_wholly_its_own(swarm):
    (host,), (contact,) = swarm.peers, swarm.contacts()
    await host.bucket("sharded").put("k", b"v")
    narrow = await with_copy(swarm, "read:b/k", "write:b/")
    reader = await with_copy(swarm, "read:b/", "write:b/k")
    trusted = await swarm.client()
    for client, method, request, error in [
        (narrow, DOWNLOAD, Pull("b", [PullCursor(WHOLE, {})]), Denied),
        (narrow, OFFER, CopyOffer("b", {}), Denied),
        (reader, OFFER, CopyOffer("b", {WRITER: 1}), Denied),
        (reader, DOWNLOAD, Pull("other", [PullCursor(WHOLE, {})]), Denied),
        (trusted, DOWNLOAD, Pull("sharded", [PullCursor(0, {})]), BadInput),
        (trusted, DOWNLOAD, Pull("$catalog", [PullCursor(WHOLE, {})]), BadInput),
        (trusted, OFFER, CopyOffer("$revocations", {WRITER: 1}), BadInput),
    ]:
        with pytest.raises(error):
            await Internals(client).rpc.call(contact, method, request)
    with pytest.raises(Unavailable, match="has heard of"):
        await Internals(trusted).store.ask(OFFER, CopyOffer("sharded", {WRITER: 1}))


@on_swarm(1, mtu=16_384)
async def test_pages_that_no_replica_could_cut_are_refused_whole(swarm):
    (host,) = swarm.peers
    await host.bucket("b", everywhere=True).put("k", b"v")
    client, replica = await swarm.client(), replicas_of(host).get(ShardId("b", WHOLE))
    before = replica.vector
    crowd = {n.to_bytes(8): 1 for n in range(MAX_WRITERS)}
    for pages, cause in [
        ([replace(PAGE, items=[ITEM, ITEM])], "one dot"),
        ([UNFINISHED, replace(PAGE, continues=True)], "one dot"),
        ([UNFINISHED, Page(WHOLE, {}, [], continues=True)], "backwards"),
        ([replace(PAGE, items=[replace(ITEM, counter=2)])], "beyond its own vector"),
        ([replace(PAGE, items=[replace(ITEM, key="")])], "empty"),
        ([replace(PAGE, items=[replace(ITEM, siblings=((WRITER, 1),) * 1001)])], "1,000 values"),
        ([replace(PAGE, reaped={WRITER: 2})], "never had"),
        ([Page(WHOLE, dict.fromkeys(before, 2**62), [])], "more writes"),
        ([Page(WHOLE, crowd, [])], "10,000 writers"),
    ]:
        with pytest.raises(BadInput, match=cause):
            await upload(swarm, client, *pages)
    assert (replica.vector, await value(host)) == (before, b"v")


@on_swarm(2)
async def test_a_host_writes_on_after_the_largest_count_that_it_believes(swarm):
    client, (host, other) = await with_copy(swarm), swarm.peers
    writers = replicas_of(host).get(ShardId("b", WHOLE)).vector
    await upload(swarm, await swarm.client(), Page(WHOLE, dict.fromkeys(writers, 2**48), []))
    await host.bucket("b").put("k", b"w")
    for peer in other, client:
        await becomes(peer, [b"w"])
