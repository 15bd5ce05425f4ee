"""Reads Copilot's database, which has a row for each response before that response's tools run.

Past tool calls are only in its logs, which an import reads too.
"""

import sqlite3
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from forge.core import clock
from forge.core.context import Context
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
    text_of,
    tool_key,
)
from forge.hosts.copilot.protocol import (
    DATABASE,
    HOST,
    LOG_FOLDER,
    USAGE_TABLE,
    hook_origin,
    user_folder,
)
from forge.hosts.identity import remember
from forge.hosts.logs import LogFiles, LogFormat, Row, State
from forge.usage.counts import cache_inside_input, count

_REMEMBERED_CALLS = 100
#: GitHub bills in AI credits, and one credit is a cent.
_CREDITS_PER_DOLLAR = 100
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
        waiting = _number_call(call, hook_origin(context), sightings)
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
        if path.is_dir():
            return [*sorted(path.rglob(DATABASE)), *sorted(path.rglob("events.jsonl"))]
        beside = path.parent.glob(f"{LOG_FOLDER}/*/events.jsonl")
        return [path, *(sorted(beside) if path.name == DATABASE else ())]

    def read_history(self, path: Path, baseline_of: BaselineLookup) -> Iterator[LogChunk]:
        """Yield the responses in a database, or the tool calls in a log that no hook counted."""
        if path.suffix == ".jsonl":
            yield from _LOGS.read_history(path, baseline_of)
            return
        with databases.opened(path, HOST.title) as database:
            rows = database.execute(f"{_RESPONSES} ORDER BY used.id")
            yield from databases.chunks(rows, _item, path)

    def first_responses(self, path: Path, since: str) -> Iterable[Logged]:
        """Return the first response of each session in a database that has spent since a day."""
        if path.suffix == ".jsonl":
            return ()
        with databases.opened(path, HOST.title) as database:
            rows = database.execute(_FIRST_RESPONSES, [since[:10]])
            return [item for chunk in databases.chunks(rows, _item, path) for item in chunk.items]


def _number_call(call: HookCall, origin: str, sightings: dict[str, Any]) -> dict[str, str]:
    """Give a key to the waiting call, whose hook carries no id, as `Reading.waiting_calls` has it.

    The calls of one response all carry the same time, so two of them can look exactly alike. So can
    one call that reaches hooks in two scopes. Counting each scope's `sightings` tells those apart.
    """
    asked = call.tool_calls[0] if call.gates_tool else None
    if not asked or not asked.asked_at:
        return {}
    name = f"{asked.asked_at}:{checksum(f'{call.session} {call.agent} {asked.signature}')}"
    seen = dict(sightings.get(name, {}))
    # Claude Code's two scopes cannot be told apart, so they give way to Copilot's own hooks.
    if not origin and any(seen):
        return {}
    seen[origin] = seen.get(origin, 0) + 1
    remember(sightings, name, seen, _REMEMBERED_CALLS)
    return {tool_key(f"{name}:{seen[origin]}"): asked.signature}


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
    # With the person's own key, GitHub bills nothing and the provider's cost is not recorded.
    billed = -(-count(figures, "total_nano_aiu") // _CREDITS_PER_DOLLAR) or None
    response = Response(str(row["model"] or UNKNOWN_MODEL), usage, reported_usd_nanos=billed)
    where = clock.restamp(row["created_at"]), row["session_id"], row["agent_id"]
    folder, branch = row["cwd"], figures.get("branch")
    return Logged(_key(row), *where, response, final=True, folder=folder, branch=branch)


def _logged_call(row: Row, state: State, path: Path) -> Iterator[Logged]:
    """Yield the tool call in one row of a log, unless a fork has copied it."""
    kind, data = row["type"], row.get("data")
    if kind == "session.start":
        folder, branch = (text_of(row["data"].get("context"), name) for name in ("cwd", "branch"))
        state.update(session=text_of(data, "sessionId"), folder=folder, branch=branch)
    elif kind == "session.usage_record" and not row.get("agentId"):
        # The calls that follow, a subagent's too, belong to the session that paid for this.
        state["payer"] = text_of(row["data"]["usage"].get("accounting"), "sourceSessionId")
    elif kind == "tool.execution_start" and state.get("payer") in (None, state.get("session")):
        # A gateway may repeat its call ids, but Copilot makes a row's id itself.
        where = row.get("timestamp"), state.get("session"), text_of(row, "agentId")
        tool = text_of(data, "toolName") or "unknown"
        folder, branch = state.get("folder"), state.get("branch")
        yield Logged(tool_key(row["id"]), *where, tool=tool, folder=folder, branch=branch)


_LOGS = LogFiles(LogFormat(_logged_call, lambda context: ()))
USAGE = CopilotUsage()
