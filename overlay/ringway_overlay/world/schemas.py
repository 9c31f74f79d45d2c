"""The tables of the services that share a database, each with a version and migrations of its own.

The file's format is its `user_version`. In format 2, the table `services` has each service's
version, and a checksum of those versions and of every table's definition. Format 1 had only the
store's tables, at their version 1.

No statement may need a SQLite later than 3.31, which is Ubuntu 20.04's.
"""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from sqlite3 import Connection

from ringway_overlay.errors import BadInput
from ringway_overlay.world.integrity import APPLICATION_ID, Damage

FORMAT = 2

_SERVICES = """CREATE TABLE IF NOT EXISTS services (
    name TEXT PRIMARY KEY,
    version INTEGER NOT NULL,
    checksum INTEGER
) WITHOUT ROWID"""


class UnknownFormat(BadInput):
    """A database that a later version wrote, or another program."""


@dataclass(frozen=True)
class Schema:
    service: str
    migrations: Sequence[Sequence[str]]  # the statements that lead to version 1, to 2, and so on

    def install(self, db: Connection) -> None:
        """Make the tables or bring them up to date, as part of the caller's transaction."""
        versions, latest = read_versions(db), len(self.migrations)
        version = versions.get(self.service, 0)
        if version > latest:
            raise _too_new(f"its {self.service}", version, latest)
        if version < latest:
            for migration in self.migrations[version:]:
                for statement in migration:
                    db.execute(statement)
            _write_versions(db, versions | {self.service: latest})


def read_versions(db: Connection) -> dict[str, int]:
    """Of each service that has tables. It refuses a database that is not ours to read."""
    ((application,),) = db.execute("PRAGMA application_id")
    ((file_format,),) = db.execute("PRAGMA user_version")
    if not file_format and not db.execute("SELECT 1 FROM sqlite_master").fetchall():
        return {}
    if application != APPLICATION_ID:
        raise UnknownFormat("it is another program's database")
    if file_format > FORMAT:
        raise _too_new("it", file_format, FORMAT)
    if file_format == 1:
        return {"store": 1}
    rows = db.execute("SELECT name, version, checksum FROM services").fetchall()
    if {checksum for *_, checksum in rows} != {_checksum(db)}:
        raise Damage("its schema has a wrong checksum")
    return {name: version for name, version, _ in rows}


def _write_versions(db: Connection, versions: dict[str, int]) -> None:
    db.execute(f"PRAGMA application_id = {APPLICATION_ID}")
    db.execute(f"PRAGMA user_version = {FORMAT}")
    db.execute(_SERVICES)
    db.executemany("INSERT OR REPLACE INTO services VALUES (?, ?, NULL)", versions.items())
    db.execute("UPDATE services SET checksum = ?", [_checksum(db)])


def _checksum(db: Connection) -> int:
    """It leaves out what ANALYZE and VACUUM alter: SQLite's own tables, and page numbers."""
    query = """SELECT type || name || tbl_name || sql FROM sqlite_master
        WHERE name NOT GLOB 'sqlite_*' UNION ALL SELECT name || version FROM services ORDER BY 1"""
    return zlib.crc32("\n".join(str(text) for (text,) in db.execute(query)).encode())


def _too_new(what: str, found: int, known: int) -> UnknownFormat:
    return UnknownFormat(f"{what} has format {found}, and this version of Ringway reads {known}")
