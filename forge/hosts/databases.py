"""Reads the SQLite databases in which some hosts keep their usage, and never writes to them."""

import os
import sqlite3
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from itertools import islice
from pathlib import Path

from forge import files
from forge.core.context import Context
from forge.core.errors import InputError
from forge.core.text import counted
from forge.hosts.base import BAD_ROW, LogChunk, Logged, checked

_BUSY_SECONDS = 1.0
_CHUNK_ROWS = 500

#: Turns a row into an item. It may raise on a row of the wrong shape, which counts as damaged.
RowParser = Callable[[sqlite3.Row], Logged]


@contextmanager
def opened(path: Path, owner: str) -> Iterator[sqlite3.Connection]:
    """Give the block a read-only connection to the database of the host that `owner` names."""
    # SQLite needs to make files beside a database to follow its log, unless it is told not to.
    is_frozen = not os.access(path.parent, os.W_OK) and not os.path.exists(f"{path}-wal")
    address = (
        f"{files.sqlite_address(path.absolute())}?mode=ro{'&immutable=1' if is_frozen else ''}"
    )
    try:
        with closing(sqlite3.connect(address, uri=True, timeout=_BUSY_SECONDS)) as database:
            database.row_factory = sqlite3.Row
            database.text_factory = lambda content: content.decode(errors="replace")
            yield database
    except sqlite3.Error as error:
        raise InputError(
            f"{path} cannot be read as a database of {owner} ({error}). Check that it is the "
            f"right file. If {owner} has changed its format, upgrade Forge"
        ) from None


def has_table(database: sqlite3.Connection, name: str) -> bool:
    """Return whether a database has a table, which it lacks until the host has set it up."""
    return bool(database.execute("SELECT 1 FROM sqlite_master WHERE name = ?", [name]).fetchone())


def _parsed(rows: Iterable[sqlite3.Row], parse: RowParser) -> tuple[list[Logged], list[int]]:
    """Return the items in some rows, and the `number` of each row that is damaged."""
    items, damaged = [], []
    for row in rows:
        try:
            items.append(checked(parse(row)))
        except BAD_ROW:
            damaged.append(row["number"])
    return items, damaged


def live_items(
    rows: Iterable[sqlite3.Row], parse: RowParser, path: Path, context: Context
) -> list[Logged]:
    """Return the items in a live session's rows, and tell the person of any damaged ones."""
    items, damaged = _parsed(rows, parse)
    if damaged:
        context.note(
            f"{path} has {counted(len(damaged), 'damaged row')}, from row {damaged[0]}. "
            "Any spend there is not counted"
        )
    return items


def chunks(rows: Iterator[sqlite3.Row], parse: RowParser, path: Path) -> Iterator[LogChunk]:
    """Yield the items in a query's rows, a few hundred at a time."""
    damaged: list[int] = []
    while batch := list(islice(rows, _CHUNK_ROWS)):
        items, more_damaged = _parsed(batch, parse)
        damaged += more_damaged
        yield LogChunk(items, 0)
    yield LogChunk((), path.stat().st_size, damaged)
