"""The side that only hosts have: the table, and the handler that writes to it."""

import functools
from sqlite3 import Connection

from ringway.content import check_subject
from ringway.permissions import Permission
from ringway.placement import Redirect
from ringway.service import HostContext
from ringway.tally.protocol import TALLY, AddItem, key_of
from ringway_overlay.errors import TooLarge
from ringway_overlay.link import Remote
from ringway_overlay.world.schemas import Schema

ITEM_LIFETIME = 86_400.0  # seconds for which an item counts after it was last added
MAX_ITEMS = 10_000  # in all the tallies of one host

SCHEMA = Schema(
    "tally",
    [
        ["CREATE TABLE tally_items (name TEXT, item BLOB, PRIMARY KEY (name, item))"],
        # The items of version 1 have no expiry time, and count until they are added again.
        ["ALTER TABLE tally_items ADD COLUMN expires REAL"],
    ],
)


class TallyServer:
    def __init__(self, context: HostContext) -> None:
        self._context = context

    async def add(self, caller: Remote, request: AddItem) -> int | Redirect:
        context = self._context
        check_subject(request.name)
        Permission.shown(caller.chain, TALLY, context.budgets).require_name(request.name)
        owners = await context.router.holders(key_of(request.name), 1)
        if all(owner.id != context.me.id for owner in owners):
            return Redirect("another host owns the tally", tuple(owners))
        now = context.world.wall_time()
        return await context.database.run(functools.partial(_add_and_count, request, now))


def _add_and_count(request: AddItem, now: float, db: Connection) -> int:
    row = request.name, request.item, now + ITEM_LIFETIME
    db.execute("DELETE FROM tally_items WHERE expires < ?", [now])
    db.execute("INSERT OR REPLACE INTO tally_items VALUES (?, ?, ?)", row)
    query = "SELECT count(*), sum(name = ?) FROM tally_items"
    total, count = db.execute(query, [request.name]).fetchone()
    if total > MAX_ITEMS:
        raise TooLarge(f"a host keeps at most {MAX_ITEMS} items")  # which undoes the insert
    return int(count)
