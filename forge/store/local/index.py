"""A projection kept in SQLite, so that no command has to reread the timeline."""

import json
import operator
import os
import sqlite3
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

from forge.core.spend import Ledger, Spend
from forge.store.projection import SUM_FIELDS, Position, Projection, Query
from forge.store.rollups import AMOUNTS, RollupQuery, RollupRow

_VERSION = 3
_SCHEMA = f"""
BEGIN;
CREATE TABLE ledgers (
    change TEXT PRIMARY KEY, tokens, usd_nanos, tool_calls, records, resets, status, gaps
) WITHOUT ROWID;
CREATE TABLE sums (name TEXT PRIMARY KEY, {", ".join(SUM_FIELDS)}) WITHOUT ROWID;
CREATE TABLE texts (name TEXT PRIMARY KEY, value);
CREATE TABLE rollups (
    grouping, period, labels, file, {", ".join(AMOUNTS)},
    PRIMARY KEY (grouping, period, labels, file)
) WITHOUT ROWID;
CREATE TABLE progress (positions, gaps);
INSERT INTO progress VALUES ('{{}}', 0);
PRAGMA user_version = {_VERSION};
COMMIT;
"""
_ADD_SUMS = f"""
INSERT INTO sums VALUES (?{", ?" * len(SUM_FIELDS)})
ON CONFLICT (name) DO UPDATE SET {", ".join(f"{f} = {f} + excluded.{f}" for f in SUM_FIELDS)}
"""
_SUM_OVER = f"""
SELECT {", ".join(f"coalesce(sum({field}), 0)" for field in Spend._fields)}
FROM sums WHERE name BETWEEN ? AND ?
"""
_AMONG = "IN (SELECT value FROM json_each(?))"
_ADD_ROLLUPS = f"""
INSERT INTO rollups VALUES (?, ?, ?, ?{", ?" * len(AMOUNTS)})
ON CONFLICT (grouping, period, labels, file)
DO UPDATE SET {", ".join(f"{f} = {f} + excluded.{f}" for f in AMOUNTS)}
"""
_ROLLED_UP = f"""
SELECT CASE WHEN ? THEN period ELSE '' END, labels, {", ".join(f"sum({f})" for f in AMOUNTS)}
FROM rollups WHERE grouping = ? AND period >= ? AND period < ? AND file {_AMONG} GROUP BY 1, 2
"""
_BUSY_TIMEOUT_SECONDS = 2
_REMEMBERED_ANSWERS = 64

#: What using a missing, foreign or corrupt index can raise.
FAULTS = (sqlite3.Error, OSError, ValueError, TypeError, OverflowError, AttributeError, MemoryError)


class Index:
    """The SQLite file. It uses a rollback journal, which can be read on a read-only mount."""

    def __init__(self, path: Path | None, *, writable: bool) -> None:
        """Open the index. With no path, it lives in memory."""
        target = f"{path.as_uri()}?mode={'rwc' if writable else 'ro'}" if path else ":memory:"
        self._db = sqlite3.connect(
            target,
            timeout=_BUSY_TIMEOUT_SECONDS,
            isolation_level=None,
            check_same_thread=False,
            uri=True,
        )
        self._path = path
        #: Answers a statement that was asked before from memory. Every write clears it.
        self._recall = lru_cache(_REMEMBERED_ANSWERS)(self._fetch)
        try:
            self._opened_file = os.stat(path) if path else None
            (version,) = self._db.execute("PRAGMA user_version").fetchone()
            if writable:
                self._db.execute("PRAGMA journal_mode = TRUNCATE")
                self._db.execute("PRAGMA synchronous = NORMAL")
            if writable and version == 0:
                self._db.executescript(_SCHEMA)
            elif version != _VERSION:
                raise sqlite3.DatabaseError("the index is of another version")
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        """Close the connection."""
        self._db.close()

    def version(self) -> object:
        """Return a value that changes when anyone writes to the file, or replaces it."""
        status = os.stat(self._path) if self._path else None
        # A connection to a replaced file must not be used, or it could take the new one's journal.
        if not (status and self._opened_file and os.path.samestat(status, self._opened_file)):
            return object()
        return status.st_size, status.st_mtime_ns, self._fetch("PRAGMA data_version")

    def load(self, query: Query) -> Projection:
        """Return the rows that `query` asks for, and the place in the timeline that they reach."""
        state, execute = Projection(), self._db.execute
        with self._db:
            execute("BEGIN")
            state.positions, state.gaps = self._progress()
            if query.changes is None:
                ledgers = execute("SELECT * FROM ledgers").fetchall()
            else:
                changes = json.dumps(list(query.changes))
                ledgers = self._recall(f"SELECT * FROM ledgers WHERE change {_AMONG}", changes)
            for change, *totals, resets, status, gaps in ledgers:
                state.ledgers[change] = Ledger(Spend(*map(int, totals)), resets, status), gaps
            sums = self._rows("sums WHERE name", list(query.keys))
            for span in query.spans:
                state.span_sums[span] = Spend(*map(int, self._recall(_SUM_OVER, *span)[0]))
            for span in query.listed:
                sums += self._recall("SELECT * FROM sums WHERE name BETWEEN ? AND ?", *span)
            state.sums = {row[0]: row[1:] for row in sums}
            state.texts = dict(self._rows("texts WHERE name", list(query.texts)))
        return state

    def rolled_up(
        self, query: RollupQuery, files: Sequence[str]
    ) -> tuple[list[RollupRow], dict[str, Position]]:
        """Return what some timeline files add to a roll-up, and how far it has read each."""
        grouping, since, until, by_period = query
        with self._db:
            self._db.execute("BEGIN")
            found = self._db.execute(
                _ROLLED_UP, (by_period, grouping.name, since, until, json.dumps(files))
            )
            # A sum that has overflowed is a float, and that must be a fault.
            rows = [RollupRow(row[0], row[1], [*map(operator.index, row[2:])]) for row in found]
            return rows, self._progress()[0]

    def add(self, later: Projection) -> None:
        """Take in a projection that carries on from this index's own position."""
        ledgers = [
            (change, *ledger.spend, ledger.resets, ledger.status, gaps)
            for change, (ledger, gaps) in later.ledgers.items()
        ]
        # In order, so that a large batch visits each page once.
        sums = ((name, *later.sums[name]) for name in sorted(later.sums))
        rollups = (
            (grouping.name, period, labels, file, *amounts)
            for file, added in later.rollups.items()
            for grouping, (period, labels, amounts) in added.rows()
        )
        db = self._db
        self._recall.cache_clear()
        with db:
            db.execute("BEGIN IMMEDIATE")
            db.executemany("REPLACE INTO ledgers VALUES (?, ?, ?, ?, ?, ?, ?, ?)", ledgers)
            db.executemany(_ADD_SUMS, sums)
            db.executemany("DELETE FROM rollups WHERE file = ?", zip(later.deleted_files))
            db.executemany(_ADD_ROLLUPS, rollups)
            db.executemany("REPLACE INTO texts VALUES (?, ?)", later.texts.items())
            positions = {name: at.as_json() for name, at in later.positions.items()}
            progress = json.dumps(positions), later.gaps
            db.execute("UPDATE progress SET positions = ?, gaps = ?", progress)

    def _progress(self) -> tuple[dict[str, Position], int]:
        ((positions, gaps),) = self._recall("SELECT positions, gaps FROM progress")
        reached = {name: Position.from_json(at) for name, at in json.loads(positions).items()}
        return reached, int(gaps)

    def _fetch(self, statement: str, *values: str) -> list[Any]:
        return self._db.execute(statement, values).fetchall()

    def _rows(self, table_and_column: str, names: list[str]) -> list[Any]:
        if not names:
            return []
        statement = f"SELECT * FROM {table_and_column} {_AMONG}"
        return self._db.execute(statement, (json.dumps(names),)).fetchall()


def discard(path: Path) -> None:
    """Delete an index, so that it can be built again."""
    # The journal goes first, or it could be rolled back into the next index.
    Path(f"{path}-journal").unlink(missing_ok=True)
    path.unlink(missing_ok=True)
