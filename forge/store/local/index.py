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
from forge.store.tables import (
    EVENTS,
    LEDGERS,
    TABLES,
    TOTALS,
    Row,
    Rows,
    Select,
    Table,
    merge_selected,
)
from forge.store.totals import Additions

#: Here a ledger also says why it may be wrong, if it may. `replay.py` fills that in.
CHECKED_LEDGERS = LEDGERS._replace(values=(*LEDGERS.values, "doubt"))
#: What using a missing, foreign or corrupt index can raise.
FAULTS = (sqlite3.Error, OSError, ValueError, TypeError, OverflowError, AttributeError, MemoryError)

_VERSION = 7
_TABLES = [CHECKED_LEDGERS if table is LEDGERS else table for table in TABLES]
_AMONG = "IN (SELECT value FROM json_each(?))"
_BUSY_TIMEOUT_SECONDS = 2
#: A commit is quicker if its journal need not grow, so this much of it stays.
_KEPT_JOURNAL_BYTES = 256 * 1024
#: Windows cannot delete a file that is open, so there no index stays open between calls.
_MOST_IDLE = 8 if os.name == "posix" else 0
#: A commit takes as long as the rest of a write. So a process that keeps writing commits only once
#: for this many events, and others read those in between from the timeline, as after a crash.
EVENTS_IN_A_COMMIT = 32


class Progress(NamedTuple):
    """Says how much of the timeline an index has taken in."""

    positions: Mapping[str, Position]
    #: The files that it took in and that have been deleted since.
    deleted: Sequence[str] = ()


class _Uncommitted(NamedTuple):
    """What the last lines of one timeline file add to an index."""

    added: Additions
    file: str
    progress: Progress


class Index:
    """The SQLite file. It uses a rollback journal, which can be read on a read-only mount."""

    def __init__(self, path: Path, *, writable: bool) -> None:
        self._path, self._is_reused = path, False
        self._uncommitted: _Uncommitted | None = None
        #: The row of progress as this connection last saw it.
        self._saved: Row = ()
        if writable and not os.path.exists(path):  # SQLite would let everyone read it.
            files.create(path)
        self._db = sqlite3.connect(
            f"{files.sqlite_address(path)}?mode={'rwc' if writable else 'ro'}",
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
        self._db.rollback()  # This only ends the reading.
        _idle[os.getpid(), self._path], self._is_reused = self, True
        _close_idle(spare=_MOST_IDLE)

    def close(self) -> None:
        """Close the connection."""
        self._db.close()

    def begin(self) -> Progress:
        """Begin to read, and return how far the index reaches. Others may have moved it on."""
        self._db.execute("BEGIN")
        saved = self._db.execute("SELECT * FROM progress").fetchone()
        if saved == self._saved and self._uncommitted:
            return self._uncommitted.progress
        self._saved, self._uncommitted = saved, None
        positions, deleted = map(json.loads, saved)
        return Progress({name: Position(*at) for name, at in positions.items()}, deleted)

    def select(self, selects: Sequence[Select], names: Sequence[str]) -> list[Rows]:
        """Return the selected rows. `names` are the timeline's files."""
        found = [self._select(each, names) for each in selects]
        if self._uncommitted:
            merge_selected(selects, found, self._uncommitted.added)
        return found

    def add(
        self, added: Additions, file: str, progress: Progress, deleted: Collection[str] = ()
    ) -> None:
        """Take in what the next lines of a timeline file add, after other files were `deleted`."""
        if (earlier := self._uncommitted) and earlier.file == file:
            for table in _TABLES:
                table.merge(earlier.added[table.name], added[table.name])
            added, self._uncommitted = earlier.added, None
        self.commit()
        # The index must know of a new file at once, or deleting the one before would be a gap.
        may_wait = self._is_reused and file and file in self._saved[0]
        if may_wait and len(added[EVENTS.name]) < EVENTS_IN_A_COMMIT:
            self._uncommitted = _Uncommitted(added, file, progress)
        else:
            self._commit(added, file, progress, deleted)

    def commit(self) -> None:
        """Write what has been taken in and is only in memory so far."""
        uncommitted, self._uncommitted = self._uncommitted, None
        if uncommitted:
            self._commit(*uncommitted)

    def _commit(
        self, added: Additions, file: str, progress: Progress, deleted: Collection[str] = ()
    ) -> None:
        saved = tuple(map(json.dumps, progress))
        db = self._db
        with db:
            if not db.in_transaction:
                db.execute("BEGIN IMMEDIATE")
            for name in deleted:  # A later file may have the same name.
                renamed = f"{name}, deleted ({len(progress.deleted)})"
                db.execute("UPDATE totals SET file = ? WHERE file = ?", (renamed, name))
            for table in _TABLES:
                own = (file,) * len(_own_key(table))
                if rows := added.get(table.name):
                    # In order, so that a large batch visits each page once.
                    db.executemany(_upsert(table), (own + key + rows[key] for key in sorted(rows)))
            db.execute("UPDATE progress SET positions = ?, deleted = ?", saved)
        self._saved = saved

    def _select(self, select: Select, names: Sequence[str]) -> Rows:
        if select.among is not None and not select.among:
            return {}
        own: list[str] = []
        source = f"{select.table.name} WHERE true"
        if select.among and len(select.among) == 1:  # This is much quicker for SQLite to plan.
            source += f" AND {select.table.key[0]} = ?"
            own += select.among
        elif select.among:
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
