"""Pulling from another peer what its replicas have beyond ours."""

import contextlib
import functools
import struct
import weakref
import zlib
from collections.abc import Awaitable, Callable, Iterator, Sequence
from dataclasses import dataclass
from sqlite3 import Connection

import trio

from ringway.store.shard import pages, replica_set
from ringway.store.shard.records import BucketName, Page, PullCursor, ShardId
from ringway.store.shard.replica import Replica
from ringway.store.shard.replica_set import ReplicaSet
from ringway.store.shard.rows import PageBudget, Rows
from ringway.store.shard.vectors import Vector, covers
from ringway_overlay import codec
from ringway_overlay.codec import Message
from ringway_overlay.errors import Unavailable
from ringway_overlay.identity import Id
from ringway_overlay.link import Contact
from ringway_overlay.tasks import open_nursery
from ringway_overlay.world import DiskFailure
from ringway_overlay.world.integrity import Damage


class Pull(Message, frozen=True):
    bucket: BucketName
    cursors: list[PullCursor]
    mutual: bool = False  # asks the source to pull back, from shards in which it is behind


class Pulled(Message, frozen=True):
    pages: list[Page]  # for the shards that have something new
    answered: int  # how many of the cursors; there was no room for the rest


class Copier:
    """Both ends of a transfer: `pull` fetches and applies pages, and `serve` cuts them."""

    def __init__(
        self, replicas: ReplicaSet, ask: Callable[[Contact, Pull], Awaitable[Pulled]]
    ) -> None:
        self._replicas = replicas
        self._ask = ask
        self._turns = weakref.WeakValueDictionary[tuple[ShardId, Id], trio.Lock]()

    async def catch_up(self, replica: Replica, source: Contact, goal: Vector) -> bool:
        """Pull if need be, and say whether the replica covers the goal. Callers share a pull."""
        if not covers(replica.vector, goal):
            async with self._turns.setdefault((replica.shard, source.id), trio.Lock()):
                if not covers(replica.vector, goal):
                    await self.pull(source, [replica])
        return covers(replica.vector, goal)

    async def pull(
        self, source: Contact, replicas: Sequence[Replica], *, mutual: bool = False
    ) -> None:
        """Bring some replicas of one bucket up to date with a source."""
        while replicas:
            cursors = {r.shard.number: PullCursor(r.shard.number, r.vector) for r in replicas}
            request = Pull(replicas[0].shard.bucket, list(cursors.values()), mutual)
            reply = await self._ask(source, request)
            by_number = {replica.shard.number: replica for replica in replicas}
            async with open_nursery() as nursery:  # so that they share a commit
                for page in reply.pages:
                    if replica := by_number.pop(page.number, None):
                        nursery.start_soon(self._take, source, replica, cursors[page.number], page)
            replicas = replicas[max(1, reply.answered) :]

    async def serve(self, request: Pull) -> Pulled:
        def cut(db: Connection) -> Pulled:
            budget, cut_pages = PageBudget(), list[Page]()
            for answered, (cursor, replica) in enumerate(wanted):
                if budget.spent:
                    return Pulled(cut_pages, answered)
                if replica and not replica.dropped:
                    cut_pages.append(
                        pages.cut(replica.rows(db), cursor, replica.generation, budget)
                    )
            return Pulled(cut_pages, len(wanted))

        wanted = [(cursor, self._ahead(request.bucket, cursor)) for cursor in request.cursors]
        if not any(replica for _, replica in wanted):
            return Pulled([], len(wanted))
        return await self._replicas.storage.database.run(cut)

    def _ahead(self, bucket: str, cursor: PullCursor) -> Replica | None:
        """Our replica of the cursor's shard, if it has writes that the cursor lacks."""
        replica = self._replicas.get(ShardId(bucket, cursor.number))
        return replica if replica and not covers(cursor.have, replica.vector) else None

    async def _take(
        self, source: Contact, replica: Replica, cursor: PullCursor, page: Page
    ) -> None:
        """Keep pages on disk until the last has come, and then apply them all."""
        if not page.bookmark:
            await _apply(replica, None, page)
            return
        transfer = _Transfer(next(self._replicas.storage.transfers))
        clock, setting = self._replicas.clock, self._replicas.clock.setting

        def check_dates() -> None:
            if clock.setting != setting:
                raise Unavailable(f"the clock was corrected while {replica.shard} was arriving")

        try:
            # In a longer transfer, a version could be sent, deleted and reaped, and so stay here.
            with trio.move_on_after(replica_set.TOMBSTONE_RETENTION / 2):
                while page.bookmark:
                    transfer = await replica.run(functools.partial(transfer.stage, page))
                    after = PullCursor(cursor.number, cursor.have, page.bookmark)
                    reply = await self._ask(source, Pull(replica.shard.bucket, [after]))
                    if not reply.pages:
                        raise Unavailable(f"{source} no longer has {replica.shard}")
                    page = reply.pages[0]
                await _apply(replica, transfer if page.continues else None, page, check_dates)
                return
            raise Unavailable(f"{replica.shard} took too long to copy from {source}")
        finally:
            with trio.CancelScope(shield=True), contextlib.suppress(DiskFailure):
                await self._replicas.storage.database.run(transfer.discard)


@dataclass(frozen=True)
class _Transfer:
    """Pages that wait on disk. They do not outlast the process, so their checksum is in memory."""

    number: int
    checksum: int = 0

    def stage(self, page: Page, rows: Rows) -> "_Transfer":
        if not page.continues:
            self.discard(rows.db)
        encoded = codec.encode(page)
        rows.db.execute("INSERT INTO staged VALUES (?, ?, ?)", [self.number, rows.now, encoded])
        before = self.checksum if page.continues else 0
        return _Transfer(self.number, _extend(before, encoded, rows.now))

    def pages(self, db: Connection) -> Iterator[tuple[Page, float]]:
        query = """SELECT CAST(page AS BLOB), CAST(arrived AS REAL) FROM staged
            WHERE transfer = ? AND page NOT NULL AND arrived NOT NULL ORDER BY rowid"""
        checksum = 0
        for encoded, arrived in db.execute(query, [self.number]):
            checksum = _extend(checksum, encoded, arrived)
        if checksum != self.checksum:
            raise Damage("a copy that was arriving has a wrong checksum")
        for encoded, arrived in db.execute(query, [self.number]):
            yield codec.decode(encoded, Page), arrived

    def discard(self, db: Connection) -> None:
        db.execute("DELETE FROM staged WHERE transfer = ?", [self.number])


def _extend(checksum: int, page: bytes, arrived: float) -> int:
    return zlib.crc32(page, zlib.crc32(struct.pack("d", arrived), checksum))


async def _apply(
    replica: Replica,
    transfer: _Transfer | None,
    last: Page,
    check_dates: Callable[[], None] = lambda: None,
) -> None:
    def all_pages(rows: Rows) -> Iterator[tuple[Page, float]]:
        if transfer:
            check_dates()
            yield from transfer.pages(rows.db)
        yield last, rows.now

    vector, swept = await replica.run(lambda rows: pages.apply(rows, all_pages(rows)))
    replica.generation += swept
    replica.advance(vector)
