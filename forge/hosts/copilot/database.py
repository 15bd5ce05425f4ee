"""Reads Copilot's database, which has a row for each response before that response's tools run."""

import sqlite3
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from forge.core import clock
from forge.core.context import Context
from forge.core.errors import InputError
from forge.core.responses import Response
from forge.core.text import checksum
from forge.hosts import databases
from forge.hosts.calls import HookCall
from forge.hosts.copilot.numbering import number_call
from forge.hosts.copilot.places import hook_origin, user_folder
from forge.hosts.usage import (
    UNKNOWN_MODEL,
    Baseline,
    BaselineLookup,
    Cursor,
    Logged,
    Passage,
    Reading,
    UsageSource,
)
from forge.pricing.usage import cache_inside_input, count

_OWNER = "Copilot CLI"
_DATABASE = "session-store.db"
_LOG_FOLDER = "session-state"
_TABLE = "assistant_usage_events"
#: GitHub bills in AI credits, and one credit is a cent.
_CREDITS_PER_DOLLAR = 100
_TOKENS = ("input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens")
_RESPONSES = f"""
SELECT used.id AS number, session_id, agent_id, model, {", ".join(_TOKENS)},
    total_nano_aiu, duration_ms, used.created_at, cwd
FROM {_TABLE} AS used LEFT JOIN sessions ON sessions.id = session_id
"""


class CopilotUsage(UsageSource):
    """Reads a session with its subagents. The cursor names the last row that was read."""

    def baseline(self, call: HookCall, context: Context) -> Baseline:
        """Return the present time, and say that the times of rows decide what is new."""
        return Baseline(context.timestamp(), replays=True)

    def read(self, call: HookCall, baseline: Baseline, cursor: Cursor, context: Context) -> Reading:
        """Return the responses that the session has gained, and a key for the waiting call."""
        waiting, sightings = number_call(call, hook_origin(context), cursor.get("sightings", {}))
        path = Path(cursor.get("file") or user_folder(context) / _DATABASE)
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
        has_history = any((folder / name).exists() for name in (_DATABASE, _LOG_FOLDER))
        return [folder] if has_history else []

    def find_history(self, path: Path) -> list[Path]:
        """Return the databases and logs below a folder, or a database with the logs beside it."""
        if path.is_dir():
            return [*sorted(path.rglob(_DATABASE)), *sorted(path.rglob("events.jsonl"))]
        beside = path.parent.glob(f"{_LOG_FOLDER}/*/events.jsonl")
        return [path, *(sorted(beside) if path.name == _DATABASE else ())]

    def read_history(self, path: Path, baseline_of: BaselineLookup) -> Iterator[Passage]:
        """Yield the responses in a database, or the tool calls in a log that no hook counted."""
        if path.suffix == ".jsonl":
            from forge.hosts.copilot.log import FORMAT
            from forge.hosts.log_files import LogFiles

            yield from LogFiles(FORMAT).read_history(path, baseline_of)
            return
        with databases.opened(path, _OWNER) as database:
            rows = database.execute(f"{_RESPONSES} ORDER BY used.id")
            yield from databases.passages(rows, _item, path)


def session_of_agent(agent: str, context: Context) -> str:
    """Return the session in which an agent works. The main agent's id is the session's own."""
    folder = user_folder(context)
    # A database that cannot be read is reported when the session's usage is read.
    with suppress(InputError, OSError):
        if not (folder / _LOG_FOLDER / agent).is_dir():
            with databases.opened(folder / _DATABASE, _OWNER) as database:
                query = f"SELECT session_id FROM {_TABLE} WHERE agent_id = ? ORDER BY id DESC"
                row = database.execute(f"{query} LIMIT 1", [agent]).fetchone()
            return str(row[0]) if row else agent
    return agent


def _rows_after(path: Path, session: str, last: list[object] | None) -> list[sqlite3.Row] | None:
    """Return the session's rows after the last one read, or None if no usage is kept at all."""
    if not path.is_file():
        return None
    with databases.opened(path, _OWNER) as database:
        if not databases.has_table(database, _TABLE):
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
    # With the person's own key, GitHub bills nothing and the provider's cost is not recorded.
    billed = -(-count(figures, "total_nano_aiu") // _CREDITS_PER_DOLLAR) or None
    response = Response(str(row["model"] or UNKNOWN_MODEL), usage, reported_usd_nanos=billed)
    where = clock.restamp(row["created_at"]), row["session_id"], row["agent_id"]
    return Logged(_key(row), *where, response, final=True, folder=row["cwd"])
