"""Reads Copilot's database, which has a row for each response before that response's tools run.

An import also reads its logs, as `events.py` describes.
"""

import sqlite3
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from forge.core import clock
from forge.core.context import Context
from forge.core.errors import InputError
from forge.core.responses import Response
from forge.core.text import checksum
from forge.hosts import databases
from forge.hosts.base import (
    UNKNOWN_MODEL,
    Baseline,
    BaselineLookup,
    Cursor,
    HookCall,
    LogChunk,
    Logged,
    Reading,
    UsageSource,
    tool_key,
)
from forge.hosts.copilot.events import LOG, LOGS, billed_nanos, database_of, first_stored_at
from forge.hosts.copilot.protocol import (
    DATABASE,
    HOST,
    LOG_FOLDER,
    USAGE_TABLE,
    claude_hook_files,
    hook_origin,
    user_folder,
)
from forge.hosts.identity import remember
from forge.hosts.logs import files_below
from forge.usage.counts import cache_inside_input, count

_REMEMBERED_CALLS = 100
_TOKENS = ("input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens")
_RESPONSES = f"""
SELECT used.id AS number, session_id, agent_id, model, {", ".join(_TOKENS)},
    total_nano_aiu, duration_ms, used.created_at, sessions.*
FROM {USAGE_TABLE} AS used LEFT JOIN sessions ON sessions.id = session_id
"""
_FIRST_RESPONSES = f"""{_RESPONSES} WHERE used.id IN (
    SELECT min(id) FROM {USAGE_TABLE} GROUP BY session_id HAVING max(created_at) >= ?
)"""


class CopilotUsage(UsageSource):
    """Reads a session with its subagents. The cursor names the last row that was read."""

    def baseline(self, call: HookCall, context: Context) -> Baseline:
        """Return the present time, and say that the times of rows decide what is new."""
        return Baseline(context.timestamp(), replays=True)

    def read(self, call: HookCall, baseline: Baseline, cursor: Cursor, context: Context) -> Reading:
        """Return the responses that the session has gained, and a key for the waiting call."""
        sightings = dict(cursor.get("sightings", {}))
        waiting = _number_call(call, sightings, context)
        path = Path(cursor.get("file") or user_folder(context) / DATABASE)
        last = cursor.get("last")
        rows = _rows_after(path, call.session, last)
        if rows:
            last = [rows[-1]["number"], _key(rows[-1])]
        items = databases.live_items(rows or (), _item, path, context)
        return Reading(
            [item for item in items if not baseline.predates(item)],
            {"file": str(path), "last": last, "sightings": sightings},
            reports_usage=not call.gates_tool or (rows is not None and last is not None),
            waiting_calls=waiting,
        )

    def usual_places(self, context: Context) -> list[Path]:
        """Return Copilot's own folder, if it holds any history."""
        folder = user_folder(context)
        has_history = any((folder / name).exists() for name in (DATABASE, LOG_FOLDER))
        return [folder] if has_history else []

    def find_history(self, path: Path) -> list[Path]:
        """Return the databases and logs below a folder, or a database with the logs beside it."""
        if path.name == DATABASE:
            return [path, *sorted(path.parent.glob(f"{LOG_FOLDER}/*/{LOG}"))]
        if path.name == LOG_FOLDER and (path.parent / DATABASE).is_file():
            return self.find_history(path.parent / DATABASE)
        found = sorted(files_below(path, (DATABASE, LOG))) if path.is_dir() else [path]
        if [each.name for each in found] == [LOG] and first_stored_at(
            found[0], found[0].parent.name
        ):
            database = database_of(found[0])
            raise InputError(f"this session's usage is in {database}. Name that file instead")
        return sorted(found, key=lambda each: each.name == LOG)

    def read_history(self, path: Path, baseline_of: BaselineLookup) -> Iterator[LogChunk]:
        """Yield the responses in a database, or what a log has that neither it nor hooks do."""
        if path.suffix == ".jsonl":
            yield from LOGS.read_history(path, baseline_of)
            return
        with databases.opened(path, HOST.title) as database:
            rows = _rows(database, f"{_RESPONSES} ORDER BY used.id")
            yield from databases.chunks(rows, _item, path)

    def first_responses(self, path: Path, since: str) -> Iterable[Logged]:
        """Return the first response of each session in a database that has spent since a day."""
        if path.suffix == ".jsonl":
            return ()
        with databases.opened(path, HOST.title) as database:
            rows = _rows(database, _FIRST_RESPONSES, since[:10])
            return [item for chunk in databases.chunks(rows, _item, path) for item in chunk.items]


def _number_call(call: HookCall, sightings: dict[str, Any], context: Context) -> dict[str, str]:
    """Give a key to the waiting call, whose hook carries no id, as `Reading.waiting_calls` has it.

    The calls of one response all carry the same time, so two of them can look exactly alike. So can
    one call that reaches hooks in two scopes. Counting each scope's `sightings` tells those apart.
    """
    asked = call.tool_calls[0] if call.gates_tool else None
    if not asked or not asked.asked_at:
        return {}
    name = f"{asked.asked_at}:{checksum(f'{call.session} {call.agent} {asked.signature}')}"
    seen, origin = dict(sightings.get(name, {})), hook_origin(context)
    # Claude Code's two scopes cannot be told apart, so they give way to Copilot's own hooks.
    if not origin and any(seen):
        return {}
    seen[origin] = seen.get(origin, 0) + 1
    remember(sightings, name, seen, _REMEMBERED_CALLS)
    # Without those, a call is seen once for each of Claude Code's files that has Forge's hooks.
    files = 1 if origin or seen[origin] == 1 else max(1, claude_hook_files(context))
    return {tool_key(f"{name}:{-(-seen[origin] // files)}"): asked.signature}


def _rows(database: sqlite3.Connection, query: str, *parameters: str) -> Iterator[sqlite3.Row]:
    """Return the rows of a query about usage. An older version's database has none."""
    if databases.has_table(database, "sessions") and not databases.has_table(database, USAGE_TABLE):
        return iter(())
    return database.execute(query, parameters)


def _rows_after(path: Path, session: str, last: list[object] | None) -> list[sqlite3.Row] | None:
    """Return the session's rows after the last one read, or None if no usage is kept at all."""
    if not path.is_file():
        return None
    with databases.opened(path, HOST.title) as database:
        if not databases.has_table(database, USAGE_TABLE):
            return None
        query = f"{_RESPONSES} WHERE session_id = ? AND used.id >= ? ORDER BY used.id"
        if last:
            rows = database.execute(query, [session, last[0]]).fetchall()
            # A database that was made anew numbers its rows from the start again.
            if rows and _key(rows[0]) == last[1]:
                return rows[1:]
        return database.execute(query, [session, 0]).fetchall()


def _key(row: sqlite3.Row) -> str:
    """Return a key that names neither the row nor its session, so that a copy has it too."""
    figures = [row[name] for name in ("agent_id", "model", "duration_ms", *_TOKENS)]
    return f"{row['created_at']}:{checksum(repr(figures))}"


def _item(row: sqlite3.Row) -> Logged:
    figures = dict(row)
    usage = cache_inside_input(*(count(figures, name) for name in _TOKENS))
    billed = billed_nanos(count(figures, "total_nano_aiu"))
    response = Response(str(row["model"] or UNKNOWN_MODEL), usage, reported_usd_nanos=billed)
    where = clock.restamp(row["created_at"]), row["session_id"], row["agent_id"]
    folder, branch = row["cwd"], figures.get("branch")
    return Logged(_key(row), *where, response, final=True, folder=folder, branch=branch)


USAGE = CopilotUsage()
