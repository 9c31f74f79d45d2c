"""Reading and writing consistent buckets on a healthy network."""

import itertools
from dataclasses import dataclass

import pytest
import trio

from ringway import BadInput, Changed, TooLarge, Unavailable
from ringway.table import machine
from ringway.table.protocol import MAX_COUNT, MAX_KEYS, MAX_VALUE
from ringway.testing import open_swarm, simulate
from tests.peers.consistent.scenarios import bucket_of, contents, group_names, together
from tests.peers.pubsub.scenarios import on_swarm
from tests.seeds import shifted


@dataclass
class Job:
    state: str
    tries: int = 0


@on_swarm(3)
async def test_each_change_takes_the_next_revision_and_nothing_else_takes_one(swarm):
    bucket, other = bucket_of(await swarm.client()), bucket_of(swarm.peers[1])
    assert [
        await bucket.put("a", b"1"),
        await other.put("b", b""),
        await bucket.put("a", b"1"),
    ] == [1, 2, 3]
    assert not await bucket.delete("absent")
    assert await bucket.commit({}) == await bucket.commit({"absent": None}) == 3
    assert await other.delete("a")
    assert await bucket.get("a") is None
    assert await bucket.put("a", b"2") == 5
    assert [(e.key, e.value, e.revision) for e in await other.list()] == [
        ("a", b"2", 5),
        ("b", b"", 2),
    ]


@on_swarm(3)
async def test_a_conditional_write_takes_effect_only_at_the_revision_that_it_names(swarm):
    bucket = bucket_of(await swarm.client())
    first = await bucket.put("k", b"1", if_revision=0)
    with pytest.raises(Changed, match="is at revision 1, and was expected to be absent") as caught:
        await bucket.put("k", b"2", if_revision=0)
    assert (caught.value.key, caught.value.revision, caught.value.expected) == ("k", first, 0)
    second = await bucket.put("k", b"2", if_revision=first)
    with pytest.raises(Changed):
        await bucket.delete("k", if_revision=first)
    assert await bucket.delete("k", if_revision=second)
    with pytest.raises(Changed, match="is absent"):
        await bucket.put("k", b"3", if_revision=second)
    await bucket.put("k", b"2")
    with pytest.raises(Changed):  # though the value is the same again
        await bucket.put("k", b"3", if_revision=second)


@on_swarm(5)
async def test_of_peers_that_race_to_create_a_bucket_and_a_key_one_wins(swarm):
    async def try_to_win(host):
        try:
            return await bucket_of(host).put("k", bytes(host.id), if_revision=0)
        except Changed:
            return 0

    revisions = await together(map(try_to_win, swarm.peers))
    assert sorted(revisions) == [0, 0, 0, 0, 1]
    winner = swarm.peers[revisions.index(1)]
    assert await contents(swarm.peers[0].bucket("b")) == {"k": bytes(winner.id)}


@on_swarm(3)
async def test_a_commit_changes_all_its_keys_at_one_revision_or_none(swarm):
    bucket = bucket_of(swarm.peers[0])
    first = await bucket.commit({"a": b"1", "c": b"1", "guard": b""})
    changes = {"a": b"0", "b": b"1", "c": None}
    with pytest.raises(Changed, match="'guard'"):
        await bucket.commit(changes, if_revisions={"a": first, "guard": 0})
    assert await contents(bucket) == {"a": b"1", "c": b"1", "guard": b""}
    second = await bucket.commit(changes, if_revisions={"b": 0, "guard": first})
    assert {e.key: e.revision for e in await bucket.list()} == {
        "a": second,
        "b": second,
        "guard": first,
    }


@on_swarm(3)
async def test_updates_that_contend_lose_nothing(swarm):
    def increment(value):
        return b"%d" % (int(value or 0) + 1)

    entries = await together(bucket_of(host).update("n", increment) for host in swarm.peers * 8)
    assert sorted((int(e.value), e.revision) for e in entries) == [(n, n) for n in range(1, 25)]


@on_swarm(1)
async def test_an_update_deletes_by_returning_none_and_writes_nothing_if_it_raises(swarm):
    bucket = bucket_of(swarm.peers[0])
    await bucket.put("k", b"v")
    with pytest.raises(ZeroDivisionError):
        await bucket.update("k", lambda _: 1 / 0)
    assert await contents(bucket) == {"k": b"v"}
    assert await bucket.update("k", lambda _: None) is None
    assert await contents(bucket) == {}


@on_swarm(1)
async def test_a_counter_is_decimal_text_and_refuses_what_is_not(swarm):
    bucket = bucket_of(swarm.peers[0])
    assert [await bucket.add("n"), await bucket.add("n", -5)] == [1, -4]
    assert (await bucket.get("n")).value == b"-4"
    await bucket.put("n", b" 41\r\n")
    assert await bucket.add("n") == 42
    for value in b"", b"1.5", b"1_0", b"9" * 5000, b"%d" % MAX_COUNT:
        revision = await bucket.put("n", value)
        with pytest.raises(BadInput, match="nothing can be added to the key 'n'"):
            await bucket.add("n")
        assert (await bucket.get("n")).revision == revision


@on_swarm(3)
async def test_a_wait_can_come_before_its_bucket_and_sees_a_value_that_is_replaced_at_once(swarm):
    waiting, bucket = (await swarm.client()).bucket("b"), bucket_of(swarm.peers[0])

    async def write():
        await trio.sleep(60)
        assert await group_names(swarm) == ["root"]
        await bucket.commit({"state": b"starting", "state2": b"ready"})
        await trio.sleep(5)
        await together([bucket.put("state", b"ready"), replace_at_once()])

    async def replace_at_once():
        await trio.sleep(0.001)
        await bucket.delete("state")

    ready = waiting.wait_for("state", lambda value: value == b"ready")
    first, entry, _ = await together([waiting.wait_for("state"), ready, write()])
    assert (first.value, entry.key, entry.revision) == (b"starting", "state", 2)
    assert await bucket.get("state") is None
    assert (await waiting.wait_for("state2")).value == b"ready"


@on_swarm(1)
async def test_keys_are_listed_in_order_of_code_point_over_many_pages(swarm, monkeypatch):
    monkeypatch.setattr(machine, "_PAGE_BYTES", 1)
    letters = "\0", "A", "a", "\x7f", "é", "\uffff", "😀", "\U0010ffff"
    keys = [*letters, *map("".join, itertools.product(letters, repeat=2)), "z" * 1024]
    bucket = bucket_of(swarm.peers[0])
    await bucket.commit(dict.fromkeys(keys, b""))
    for prefix in "", *letters, "z" * 1024, "none":
        assert [*await contents(bucket, prefix)] == sorted(k for k in keys if k.startswith(prefix))


@on_swarm(3)
async def test_a_listing_of_many_pages_is_of_one_moment(swarm, world, monkeypatch):
    monkeypatch.setattr(machine, "_PAGE_BYTES", 200)
    bucket, reader = bucket_of(swarm.peers[0]), bucket_of(await swarm.client())
    state = {f"{n:02}": b"" for n in range(0, 40, 2)}
    states = [sorted(state)]
    await bucket.commit(state)

    async def keep_renaming():
        while True:
            old = world.random.choice(states[-1])
            new = world.random.choice([k for n in range(40) if (k := f"{n:02}") not in states[-1]])
            states.append(sorted({*states[-1], new} - {old}))
            await bucket.commit({old: None, new: b""})

    async with trio.open_nursery() as nursery:
        nursery.start_soon(keep_renaming)
        for _ in range(8):
            entries = await reader.list()
            assert [e.key for e in entries] == states[max(e.revision for e in entries) - 1]
        nursery.cancel_scope.cancel()
    assert len(states) > 30


@on_swarm(3)
async def test_a_listing_that_the_history_does_not_cover_is_refused(swarm, monkeypatch):
    for name in "_PAGE_BYTES", "_SEGMENT_BYTES", "HISTORY_BYTES":
        monkeypatch.setattr(machine, name, 1)
    bucket, reader = bucket_of(swarm.peers[0]), await swarm.client()
    await bucket.commit({f"k{n}": b"" for n in range(50)})

    async def interrupt():
        await trio.sleep(1.5)
        swarm.pause(reader)
        for _ in range(3):
            await bucket.add("a")
        swarm.resume(reader)

    async def list_keys(peer):
        with pytest.raises(Unavailable, match="changed faster than it was listed"):
            await bucket_of(peer).list()

    await together([interrupt(), swarm.run(reader, list_keys)])


@on_swarm(1)
async def test_a_typed_bucket_has_its_type_in_every_operation(swarm):
    jobs = bucket_of(swarm.peers[0], type=Job)
    async with jobs.watch() as changes:
        await jobs.commit({"a": Job("new"), "b": None})
        assert (await changes.receive()).value == Job("new")
    assert (await jobs.update("a", lambda job: Job("run", job.tries + 1))).value == Job("run", 1)
    assert (await jobs.wait_for("a", lambda job: job.tries)).value == Job("run", 1)
    with pytest.raises(BadInput, match="Expected `object`, got `int`"):
        await jobs.commit({"c": Job("new"), "d": 5})
    assert await contents(bucket_of(swarm.peers[0])) == {"a": b'{"state":"run","tries":1}'}
    counts = bucket_of(swarm.peers[0], type=int)
    await counts.put("n", 0)
    assert (await counts.wait_for("n")).value == 0
    assert await counts.add("n", 2) == (await counts.get("n")).value == 2


@on_swarm(3)
async def test_a_session_carries_on_over_a_consistent_bucket(swarm):
    session = swarm.peers[0].session()
    revision = await session.bucket("b", consistent=True).put("k", b"v")
    await session.bucket("sharded").put("k", b"w")
    resumed = (await swarm.client()).session(session.token())
    assert (await resumed.bucket("b").get("k")).revision == revision
    assert (await resumed.bucket("sharded").get("k")).value == b"w"


@on_swarm(3)
async def test_a_handle_with_no_settings_finds_a_consistent_bucket_by_any_operation(swarm):
    client = await swarm.client()
    early = client.bucket("b")
    assert await early.get("k") is None
    await bucket_of(swarm.peers[0]).put("k", b"v")
    assert (await early.get("k")).revision == 1
    assert await client.bucket("b").put("j", b"w") == 2
    assert await client.bucket("b").delete("j")
    assert await contents(client.bucket("b")) == {"k": b"v"}
    await client.bucket("b").create()
    async with client.bucket("b").watch(current=True) as changes:
        assert (await changes.receive()).revision == 1


@on_swarm(3)
async def test_a_bucket_that_is_opened_as_another_kind_refuses_and_is_left_as_it_was(swarm):
    first, client = swarm.peers[0], await swarm.client()
    await bucket_of(first).put("k", b"v")
    for settings in (
        {"replicas": 3},
        {"everywhere": True},
        {"consistent": False},
        {"consistent": True, "replicas": 5},
        {"read": 1},
    ):
        other = client.bucket("b", **settings)
        for operation in other.put("k", b"w"), other.delete("k"), other.list(), other.get("k"):
            with pytest.raises(BadInput, match=r"consistent|replicas=3"):
                await operation
    for name, settings in ("sharded", {}), ("gossiped", {"everywhere": True}):
        await first.bucket(name, **settings).put("k", b"1")
        for other in client.bucket(name, consistent=True), client.bucket(name):
            for operation in (
                other.put("k", b"2", if_revision=0),
                other.add("k"),
                other.wait_for("k"),
            ):
                with pytest.raises(BadInput, match="is not consistent"):
                    await operation
        assert await contents(first.bucket(name)) == {"k": b"1"}
    assert await group_names(swarm) == ["root", "bucket/b"]
    assert await contents(client.bucket("b")) == {"k": b"v"}


@on_swarm(5)
async def test_a_bucket_has_as_many_voters_as_it_was_created_with(swarm):
    await swarm.peers[0].bucket("five", consistent=True, replicas=5).create()
    await swarm.peers[1].bucket("three").add("n")
    await swarm.settle_groups()
    assert [len(swarm.voters(f"bucket/{name}")) for name in ("five", "three")] == [5, 3]


@on_swarm(3)
async def test_what_changes_nothing_creates_no_bucket(swarm):
    bucket = bucket_of(await swarm.client())
    assert await bucket.get("k") is None
    assert await bucket.list() == []
    assert not await bucket.delete("k", if_revision=0)
    assert await bucket.commit({"k": None}) == 0
    assert await bucket.update("k", lambda value: value) is None
    with pytest.raises(Changed):
        await bucket.put("k", b"v", if_revision=3)
    assert await group_names(swarm) == ["root"]
    assert await swarm.peers[0].bucket("b", everywhere=True).put("k", b"v") is None


@on_swarm(1)
async def test_an_update_and_a_wait_take_async_functions_too(swarm):
    async def double(value):
        await trio.sleep(1)
        return value * 2

    async def is_long(value):
        return len(value) > 1

    bucket = bucket_of(swarm.peers[0])
    await bucket.put("k", b"v")
    awaited, updated = await together([bucket.wait_for("k", is_long), bucket.update("k", double)])
    assert awaited.value == updated.value == b"vv"


REFUSED = [
    (BadInput, "cannot be empty", lambda b: b.put("", b"")),
    (BadInput, "a key is text", lambda b: b.commit({1: b""})),
    (BadInput, "not valid Unicode", lambda b: b.add("\ud800")),
    (BadInput, "a value is bytes", lambda b: b.put("k", "text")),
    (BadInput, "a value is bytes", lambda b: b.commit({"a": b"", "k": 5})),
    (BadInput, "is a mapping", lambda b: b.commit([("k", b"")])),
    (BadInput, "is a mapping", lambda b: b.commit({"k": b""}, if_revisions=[])),
    (BadInput, "a revision is", lambda b: b.commit({"k": b""}, if_revisions={"k": None})),
    *(
        (BadInput, "a revision is", lambda b, n=n: b.put("k", b"", if_revision=n))
        for n in (-1, False, "1", 2**64)
    ),
    *(
        (BadInput, "a ttl is", lambda b, n=n: b.put("k", b"", ttl=n))
        for n in (0, -1, "1", float("nan"), 1e12)
    ),
    *((BadInput, "an amount is", lambda b, n=n: b.add("k", n)) for n in (1.0, True, MAX_COUNT + 1)),
    *(
        (BadInput, "an exclusive lock", lambda b, x=x: b.put("k", b"", holding=x))
        for x in ("name", 0)
    ),
    *(
        (BadInput, "takes no read or write", lambda b, n=n: b.put("k", b"", write=n))
        for n in (0, 2)
    ),
    (BadInput, "has no conflicts", lambda b: b.put("k", b"", replacing=None)),
    (BadInput, "not bytes", lambda b: b.update("k", b"v")),
    (BadInput, "not bytes", lambda b: b.wait_for("k", b"")),
    (BadInput, "either with the current", lambda b: b.watch(current=True, after=1)),
    (BadInput, "a revision is", lambda b: b.watch(after=-1)),
    (TooLarge, "1,024 bytes", lambda b: b.put("é" * 513, b"")),
    (TooLarge, "1,048,576 bytes", lambda b: b.put("k", bytes(MAX_VALUE + 1))),
    (TooLarge, "4,194,304 bytes", lambda b: b.commit(dict.fromkeys("abcd", bytes(MAX_VALUE)))),
    (
        TooLarge,
        "1,024 changes",
        lambda b: b.commit(dict.fromkeys(map(str, range(MAX_KEYS + 1)), b"")),
    ),
    (
        TooLarge,
        "1,024 if_revisions",
        lambda b: b.commit({}, if_revisions=dict.fromkeys(map(str, range(MAX_KEYS + 1)), 0)),
    ),
]


@on_swarm(3)
async def test_bad_input_is_refused_at_once_and_creates_no_bucket(swarm):
    client = await swarm.client()
    began = trio.current_time()
    for kind, message, operation in REFUSED:
        with pytest.raises(kind, match=message):
            await operation(bucket_of(client))
    for settings in {"replicas": 4}, {"replicas": 3.0}, {"everywhere": True}, {"write": 1}:
        with pytest.raises(BadInput):
            bucket_of(client, **settings)
    assert trio.current_time() == began
    assert await group_names(swarm) == ["root"]


@on_swarm(1)
async def test_a_commit_at_every_limit_is_stored_listed_and_watched(swarm):
    bucket = bucket_of(await swarm.client())
    keys = [f"{n:04}".ljust(1024, "k") for n in range(MAX_KEYS)]
    changes = dict.fromkeys(keys, b"") | dict.fromkeys(keys[:2], bytes(MAX_VALUE))
    await bucket.commit(changes, if_revisions=dict.fromkeys(keys, 0), ttl=100 * 365 * 86_400)
    local = bucket_of(swarm.peers[0])
    assert await contents(local) == changes
    async with local.watch(after=0) as watch:
        assert [(await watch.receive()).key for _ in keys] == keys


def test_a_live_only_network_says_why_it_has_no_consistent_bucket_and_no_lock():
    async def main(world):
        async with open_swarm(1, world=world, live_only=True) as swarm:
            (host,) = swarm.peers
            for operation in (
                bucket_of(host).put("k", b""),
                host.barrier("x", 1).wait(),
                host.leader("x"),
            ):
                with pytest.raises(BadInput, match="--live-only"):
                    await operation

    simulate(main, seed=shifted())


async def test_a_consistent_bucket_works_on_real_udp():
    async with open_swarm(3) as swarm:
        bucket = bucket_of(await swarm.client())
        async with bucket.watch() as changes:
            totals = await together(bucket_of(host).add("n") for host in swarm.peers * 10)
            await swarm.settle_groups()
            await swarm.kill(swarm.leader("bucket/b"))
            await bucket.commit({"brief": b""}, if_revisions={"n": 30}, ttl=0.05)
            entries = [await changes.receive() for _ in range(32)]
        assert sorted(totals) == [int(each.value) for each in entries[:30]] == [*range(1, 31)]
        assert [(each.key, each.deleted) for each in entries[30:]] == [
            ("brief", False),
            ("brief", True),
        ]
