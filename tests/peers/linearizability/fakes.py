"""A consistent bucket in memory, with bugs to plant, and users who call it through the checker."""

import contextlib
import itertools
import random
from dataclasses import dataclass
from types import SimpleNamespace

import trio
import trio.testing

from ringway import BadInput, Changed, LockLost, OutcomeUnknown, Unavailable
from ringway.testing import Linearizability


def run(main):
    """In virtual time. The fakes' delays are random, so Trio's own choices do not matter."""
    return trio.run(main, clock=trio.testing.MockClock(autojump_threshold=0))


@dataclass
class FakeLock:
    name: str
    fence: int
    held: bool = True


def entry(key, value, revision):
    return SimpleNamespace(key=key, value=value, revision=revision, deleted=value is None)


class FakeBucket:
    name = "b"

    def __init__(self, rng, nursery, *, bug=None, bug_rate=0.1, unknown=0.05, stride=3):
        self.rng, self.nursery, self.unknown, self.stride = rng, nursery, unknown, stride
        self.bug, self.bug_rate = bug, bug_rate
        self.entries, self.fences, self.log, self.revision = {}, {}, [], 0

    def strikes(self, bug):
        return self.bug == bug and self.rng.random() < self.bug_rate

    async def get(self, key, *, holding=None):
        def read():
            if self.strikes("stale read"):
                old = [each for each in self.log if each.key == key and not each.deleted]
                return old[-2] if len(old) > 1 else self.entries.get(key)
            return self.entries.get(key)

        return await self._call(read, holding)

    async def list(self, prefix=""):
        def read():
            return [self.entries[key] for key in sorted(self.entries) if key.startswith(prefix)]

        found = await self._call(read, None)
        if self.strikes("listing in two parts"):
            await trio.sleep(3)
            return found[:2] + read()[2:]
        return found[::-1] if self.strikes("listing out of order") else found

    async def put(self, key, value, *, if_revision=None, holding=None):
        conditions = {} if if_revision is None else {key: if_revision}
        return await self.commit({key: value}, if_revisions=conditions, holding=holding)

    async def commit(self, changes, *, if_revisions=None, holding=None):
        return await self._call(lambda: self._commit(changes, if_revisions or {}), holding)

    async def delete(self, key, *, if_revision=None, holding=None):
        def write():
            existed = key in self.entries
            self._commit({key: None}, {} if if_revision is None else {key: if_revision})
            return existed

        return await self._call(write, holding)

    async def add(self, key, amount=1, *, holding=None):
        def write():
            try:
                total = int(self.entries[key].value if key in self.entries else 0) + amount
            except ValueError:
                raise BadInput("not a number") from None
            self._commit({key: b"%d" % total}, {})
            return total

        return await self._call(write, holding)

    @contextlib.asynccontextmanager
    async def watch(self, prefix, *, after):
        async def changes():
            for index in itertools.count():
                while index == len(self.log):  # noqa: ASYNC110 (the watcher is meant to lag)
                    await trio.sleep(self.rng.random() * 5)
                change = self.log[index]
                if change.revision <= after or not change.key.startswith(prefix):
                    continue
                if self.strikes("watch skips a delete" if change.deleted else "watch skips a put"):
                    continue
                yield change
                if self.strikes("watch repeats"):
                    yield change
                if self.strikes("watch invents"):
                    yield entry("k9", b"never", change.revision)

        async with contextlib.aclosing(changes()) as generator:
            yield generator

    def _commit(self, changes, conditions):
        for key, expected in conditions.items():
            revision = self.entries[key].revision if key in self.entries else 0
            if revision != expected and not self.strikes("ignored condition"):
                raise Changed(key, revision, expected)
        changes = {k: v for k, v in changes.items() if v is not None or k in self.entries}
        if changes and not self.strikes("reused revision"):
            self.revision += self.rng.randint(1, self.stride)
        if self.strikes("lost write"):
            return self.revision
        for key, value in list(changes.items())[: 1 if self.strikes("torn commit") else None]:
            self.log.append(entry(key, value, self.revision))
            self.entries[key] = self.log[-1]
            if value is None:
                del self.entries[key]
        return self.revision

    async def _call(self, action, lock):
        def apply():
            if lock:
                if lock.fence < self.fences.get(lock.name, 0) and not self.strikes("no fencing"):
                    raise LockLost("a later holder has used the bucket")
                if self.strikes("refused holder"):
                    raise LockLost("for no reason")
                self.fences[lock.name] = max(lock.fence, self.fences.get(lock.name, 0))
            if self.strikes("applied twice"):
                action()
            return action()

        async def apply_late():
            await trio.sleep(self.rng.expovariate(1 / 3))
            with contextlib.suppress(Changed, LockLost, BadInput):
                apply()

        if lock and not lock.held:
            raise LockLost("known to the holder")
        await trio.sleep(self.rng.random())
        if self.rng.random() < 0.02:
            raise Unavailable("no leader")
        if self.strikes("broken promise"):
            apply()
            raise Unavailable("no leader")
        if self.rng.random() < self.unknown:
            if self.rng.random() < 0.6:
                self.nursery.start_soon(apply_late)
            raise OutcomeUnknown("no reply")
        try:
            return apply()
        finally:
            await trio.sleep(self.rng.random())


METHODS = ("get", "get", "list", "put", "put", "delete", "commit", "commit", "add")


def record(seed, *, calls, users=8, keys=6, counters=2, methods=METHODS, watched=False, **faults):
    """The checker, after users have called a fake at random. With no counters, adds use any key."""
    rng, checker, serials = random.Random(seed), Linearizability(), iter(range(calls))
    names = [f"k{n}" for n in range(keys)]
    counted = [f"n{n}" for n in range(counters)] or names
    fences = itertools.count(1)

    async def use(bucket):
        revisions, lock = {}, FakeLock("lock", next(fences))
        for serial in serials:
            if rng.random() < 0.2:
                lock = FakeLock("lock", next(fences))
            lock.held = lock.held and rng.random() > 0.05
            with contextlib.suppress(Unavailable, Changed, LockLost, BadInput):
                await call(bucket, b"v%d" % serial, revisions, lock if rng.random() < 0.3 else None)

    async def call(bucket, value, revisions, lock):
        key = rng.choice(names)
        expected = rng.choice([None, None, 0, revisions.get(key, rng.randrange(4))])
        match rng.choice(methods):
            case "get":
                key = rng.choice(names + counted)
                found = await checker.get(bucket, key, holding=lock)
                revisions[key] = found.revision if found else 0
            case "list":
                found = await checker.list(bucket, rng.choice(["", "k"]))
                revisions.update({each.key: each.revision for each in found})
            case "put":
                value = value if counters else rng.choice([value, b"1", b"same"])
                await checker.put(bucket, key, value, if_revision=expected, holding=lock)
            case "delete":
                await checker.delete(bucket, key, if_revision=expected, holding=lock)
            case "add":
                await checker.add(bucket, rng.choice(counted), rng.choice([1, 1, 2]), holding=lock)
            case "commit":
                changes = {k: rng.choice([value, value, None]) for k in rng.choices(names, k=2)}
                conditions = {} if expected is None else {key: expected}
                await checker.commit(bucket, changes, if_revisions=conditions, holding=lock)

    async def watch(bucket):
        prefix, after = rng.choice(["", "k", "k0"]), rng.randrange(3)
        async with checker.watch(bucket, prefix, after=after) as changes:
            async for _ in changes:
                pass

    async def main():
        async with trio.open_nursery() as background:
            bucket = FakeBucket(rng, background, **faults)
            if watched:
                background.start_soon(watch, bucket)
            async with trio.open_nursery() as nursery:
                for n in range(users):
                    nursery.start_soon(start, n, bucket)
            await trio.sleep(10)
            background.cancel_scope.cancel()

    async def start(n, bucket):
        await trio.sleep((n + 1) / 1000)  # so that Trio's order of first steps does not matter
        await use(bucket)

    run(main)
    return checker
