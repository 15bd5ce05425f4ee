"""The store's tables in SQLite, so that no command has to reread the timeline."""

import atexit
import json
import os
import sqlite3
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from forge import files
from forge.store.local.timeline import Position
from forge.store.tables import LEDGERS, TABLES, TOTALS, Rows, Select, Table
from forge.store.totals import Additions

#: Here a ledger also says why it may be wrong, if it may. `replay.py` fills that in.
CHECKED_LEDGERS = LEDGERS._replace(values=(*LEDGERS.values, "doubt"))
#: What using a missing, foreign or corrupt index can raise.
FAULTS = (sqlite3.Error, OSError, ValueError, TypeError, OverflowError, AttributeError, MemoryError)

_VERSION = 4
_TABLES = [CHECKED_LEDGERS if table is LEDGERS else table for table in TABLES]
_AMONG = "IN (SELECT value FROM json_each(?))"
_BUSY_TIMEOUT_SECONDS = 2
#: A commit is quicker if its journal need not grow, so this much of it stays.
_KEPT_JOURNAL_BYTES = 256 * 1024
#: Windows cannot delete a file that is open, so there no index stays open between calls.
_MOST_IDLE = 8 if os.name == "posix" else 0


class Progress(NamedTuple):
    """Says how much of the timeline an index has taken in."""

    positions: Mapping[str, Position]
    #: The files that it took in and that have been deleted since.
    deleted: Sequence[str] = ()


class Index:
    """The SQLite file. It uses a rollback journal, which can be read on a read-only mount."""

    def __init__(self, path: Path, *, writable: bool) -> None:
        self._path = path
        if writable and not os.path.exists(path):  # SQLite would let everyone read it.
            files.create(path)
        self._db = sqlite3.connect(
            f"{path.as_uri()}?mode={'rwc' if writable else 'ro'}",
            timeout=_BUSY_TIMEOUT_SECONDS,
            isolation_level=None,
            check_same_thread=False,
            uri=True,
        )
        try:
            self._opened_file = os.stat(path)
            (version,) = self._db.execute("PRAGMA user_version").fetchone()
            if writable:
                self._db.execute("PRAGMA journal_mode = PERSIST")
                self._db.execute(f"PRAGMA journal_size_limit = {_KEPT_JOURNAL_BYTES}")
                self._db.execute("PRAGMA synchronous = NORMAL")
            if writable and version == 0:
                self._db.executescript(_schema())
            elif version != _VERSION:
                raise sqlite3.DatabaseError("the index is of another version")
        except BaseException:
            self.close()
            raise

    @classmethod
    def for_writing(cls, path: Path) -> "Index":
        """Return the index that this process last set aside for a path, or else open it."""
        if index := _idle.pop((os.getpid(), path), None):
            # A connection to a replaced file must not be used, or it could take the new journal.
            with suppress(OSError):
                if os.path.samestat(os.stat(path), index._opened_file):
                    return index
            index.close()
        return cls(path, writable=True)

    def set_aside(self) -> None:
        """Keep the connection for this process's next write."""
        _idle[os.getpid(), self._path] = self
        _close_idle(spare=_MOST_IDLE)

    def close(self) -> None:
        """Close the connection."""
        self._db.close()

    def select(
        self, selects: Sequence[Select], names: Sequence[str]
    ) -> tuple[list[Rows], Progress]:
        """Return the selected rows, and how far they reach. `names` are the timeline's files."""
        with self._db:
            self._db.execute("BEGIN")
            positions, deleted = map(
                json.loads, self._db.execute("SELECT * FROM progress").fetchone()
            )
            reached = {name: Position(*position) for name, position in positions.items()}
            return [self._select(each, names) for each in selects], Progress(reached, deleted)

    def add(
        self, added: Additions, file: str, progress: Progress, deleted: Collection[str] = ()
    ) -> None:
        """Take in what the next lines of a timeline file add, after other files were `deleted`."""
        db = self._db
        with db:
            db.execute("BEGIN IMMEDIATE")
            for name in deleted:  # A later file may have the same name.
                renamed = f"{name}, deleted ({len(progress.deleted)})"
                db.execute("UPDATE totals SET file = ? WHERE file = ?", (renamed, name))
            for table in _TABLES:
                own = (file,) * len(_own_key(table))
                if rows := added.get(table.name):
                    # In order, so that a large batch visits each page once.
                    db.executemany(_upsert(table), (own + key + rows[key] for key in sorted(rows)))
            db.execute(
                "UPDATE progress SET positions = ?, deleted = ?", [*map(json.dumps, progress)]
            )

    def _select(self, select: Select, names: Sequence[str]) -> Rows:
        source, own = f"{select.table.name} WHERE true", []
        if select.among is not None:
            source += f" AND {select.table.key[0]} {_AMONG}"
            own.append(json.dumps([*select.among]))
        if select.in_timeline:
            source += f" AND file {_AMONG}"
            own.append(json.dumps(names))
        query, parameters = select.sql(source)
        return select.rows(self._db.execute(query, own + parameters).fetchall())


# The process id is in the key, since a fork must not use its parent's connections.
_idle: dict[tuple[int, Path], Index] = {}


@atexit.register
def _close_idle(spare: int = 0) -> None:
    """Close every index but the `spare` ones that were set aside last."""
    for key in [*_idle][::-1][spare:]:
        if index := _idle.pop(key, None):
            index.close()


def discard(path: Path) -> None:
    """Delete an index, so that it can be built again."""
    # The journal goes first, or it could be rolled back into the next index.
    Path(f"{path}-journal").unlink(missing_ok=True)
    path.unlink(missing_ok=True)


def _own_key(table: Table) -> tuple[str, ...]:
    """Totals name their timeline file, so that reports can leave out one that was deleted."""
    return ("file",) if table is TOTALS else ()


def _upsert(table: Table) -> str:
    marks = ", ".join("?" * len(_own_key(table) + table.key + table.values))
    return f"INSERT INTO {table.name} {table.upsert(f'VALUES ({marks})', _own_key(table))}"


def _schema() -> str:
    script = "BEGIN;"
    for table in _TABLES:
        key = table.key + _own_key(table)
        columns = f"{', '.join(key + table.values)}, PRIMARY KEY ({', '.join(key)})"
        script += f"CREATE TABLE {table.name} ({columns}) WITHOUT ROWID;"
    script += (
        "CREATE TABLE progress (positions, deleted); INSERT INTO progress VALUES ('{}', '[]');"
    )
    return f"{script} PRAGMA user_version = {_VERSION}; COMMIT;"
