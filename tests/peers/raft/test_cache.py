"""The cache of a state machine's rows, beside a plain dictionary."""

import contextlib
import sqlite3
from random import Random

import pytest

from ringway.raft.storage import cache
from ringway.raft.storage.cache import CachedKeyspace, NotCached
from ringway.raft.storage.keyspace import TABLES, Keyspace, size_of


@pytest.fixture
def db():
    with contextlib.closing(sqlite3.connect(":memory:", isolation_level=None)) as db:
        for statement in TABLES:
            db.execute(statement)
        yield db


def use_at_random(rows, before, random):
    """Return what the rows should now be."""

    def some_key(most):
        return bytes(random.choices(b"\0ab", k=random.randint(1, most)))

    model = dict(before)
    for _ in range(random.randint(1, 6)):
        key, action = some_key(3), random.random()
        if action < 0.5:
            rows.put(key, value := random.choice([None, None, b"", random.randbytes(3)]))
            model[key] = value
            model = {key: value for key, value in model.items() if value is not None}
        elif action < 0.7:
            assert rows.get(key) == model.get(key)
        else:
            prefix = some_key(2)[1:]
            wanted = sorted(r for r in model.items() if r[0].startswith(prefix) and r[0] >= key)
            scan = rows.scan(prefix, key)
            for row in [*wanted, None][: random.choice([1, 2, 99])]:
                assert next(scan, None) == row
                assert rows.get(other := some_key(3)) == model.get(other)
    sizes = [sum(size_of(*row) for row in each.items()) for each in (before, model)]
    assert rows.growth == sizes[1] - sizes[0]
    return model


@pytest.mark.parametrize("limit", [1500, 1 << 20])
def test_it_agrees_with_a_dictionary_through_misses_failures_and_evictions(db, monkeypatch, limit):
    monkeypatch.setattr(cache, "CACHE_BYTES", limit)
    random, rows, model, hits = Random(limit), CachedKeyspace(), {}, 0
    for _ in range(3000):
        with contextlib.suppress(NotCached):
            rows.begin(None, random.choice([1000, 1 << 20]))
            model = use_at_random(rows, model, random)
            rows.commit()
            hits += 1
            continue
        db.execute("BEGIN")
        rows.begin(Keyspace(db, 1))
        after = use_at_random(rows, model, random)
        rows.save()
        if random.random() < 0.2:
            db.rollback()
            continue
        db.commit()
        rows.commit()
        model = after
        assert dict(Keyspace(db, 1).scan()) == model
        if random.random() < 0.1:
            rows.clear()
    assert hits > 300


def test_only_the_first_of_rising_keys_needs_the_disk(db):
    rows, disk = CachedKeyspace(), Keyspace(db, 1)
    disk.put(b"m", b"a later row")
    disk.flush()
    rows.begin(disk)
    rows.put(b"l000", b"value")
    rows.commit()
    rows.begin(None)
    for number in range(1, 100):
        rows.put(b"l%03d" % number, b"value")
    assert rows.get(b"l100") is None
    with pytest.raises(NotCached):
        rows.get(b"m")


def test_a_queue_needs_no_disk_and_takes_no_more_memory_as_it_moves(db):
    rows = CachedKeyspace()
    rows.begin(Keyspace(db, 1))
    assert not list(rows.scan(b"q"))
    rows.commit()
    size = rows.size
    rows.begin(None)
    for number in range(100):
        rows.put(key := b"q%03d" % number, b"value")
        assert list(rows.scan(b"q")) == [(key, b"value")]
        rows.put(key, None)
    assert rows.size == size
