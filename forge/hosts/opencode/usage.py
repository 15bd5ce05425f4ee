"""Reads OpenCode's database, where each response and each tool call is a `part` of a message."""

import json
import sqlite3
from collections.abc import Collection, Iterable, Iterator
from datetime import UTC, datetime, timedelta
from pathlib import Path

from forge.core import clock
from forge.core.context import Context
from forge.core.responses import Response, Usage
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
    host_cost,
    tool_key,
    was_refused,
)
from forge.hosts.identity import marked
from forge.hosts.opencode.protocol import HOST
from forge.usage.counts import count

_FILE_PATTERN = "opencode*.db"
_EPOCH = datetime.fromtimestamp(0, UTC)
#: A row gets its time before it is stored, so each reading looks this far back again.
_OVERLAP_MILLISECONDS = 10_000

# A fork copies its parent's messages with their old times, so those are older than their session.
_PARTS = """
WITH RECURSIVE family(id, top, folder, began) AS (
    SELECT id, id, directory, time_created FROM session WHERE {tops}
    UNION
    SELECT session.id, top, folder, time_created
    FROM session JOIN family ON session.parent_id = family.id
)
SELECT part.rowid AS number, part.id, part.session_id, top, folder,
    part.time_created AS created, part.time_updated AS updated,
    CASE WHEN json_valid(part.data) THEN json_extract(
        part.data, '$.type', '$.tokens', '$.cost', '$.tool', '$.callID',
        '$.state.status', '$.state.error', '$.state.metadata.exit', '$.state.time.end'
    ) END AS fields,
    CASE WHEN :since AND json_valid(part.data)
        THEN json_extract(part.data, '$.state.output') END AS output,
    CASE WHEN json_valid(message.data)
        THEN json_extract(message.data, '$.modelID', '$.providerID') END AS model
FROM family
CROSS JOIN part ON {parts}
CROSS JOIN message ON message.id = part.message_id
WHERE part.time_updated >= :since AND message.time_created >= began AND CASE
    WHEN NOT json_valid(part.data) THEN 1
    WHEN json_extract(part.data, '$.type') = 'step-finish' THEN 1
    ELSE json_extract(part.data, '$.type') = 'tool'
        AND json_extract(part.data, '$.state.status') IN ('completed', 'error')
        AND coalesce(json_extract(part.data, '$.state.time.end'), part.time_updated) >= :since
END
ORDER BY part.time_updated, part.rowid
"""
_TOPS = "(parent_id IS NULL OR parent_id NOT IN (SELECT id FROM session))"
_ALL = "part.session_id = family.id"
_OF_ONE_SESSION = _PARTS.format(tops="id = :session", parts=_ALL)
_OF_ALL_SESSIONS = _PARTS.format(tops=_TOPS, parts=_ALL)
_OF_SOME_SESSIONS = _PARTS.format(tops="id IN (SELECT value FROM json_each(:names))", parts=_ALL)
_FIRST_RESPONSES = _PARTS.format(
    tops=f"{_TOPS} AND id IN (SELECT session_id FROM message WHERE time_created >= :active)",
    parts="""part.rowid = (
        SELECT step.rowid FROM part AS step CROSS JOIN message AS own ON own.id = step.message_id
        WHERE step.session_id = family.id AND own.time_created >= began AND CASE
            WHEN json_valid(step.data) THEN json_extract(step.data, '$.type') = 'step-finish' END
        ORDER BY step.rowid LIMIT 1
    )""",
)


class OpenCodeUsage(UsageSource):
    """Reads a session with its subagents. The cursor holds a time, and the rows seen since."""

    def baseline(self, call: HookCall, context: Context) -> Baseline:
        """Return the present time, since every row has a time of its own."""
        return Baseline(context.timestamp())

    def read(self, call: HookCall, baseline: Baseline, cursor: Cursor, context: Context) -> Reading:
        """Return the responses and the ended tool calls that the session has gained."""
        known = [Path(cursor["file"])] if "file" in cursor else []
        began = (datetime.fromisoformat(baseline.started_at) - _EPOCH) // timedelta(milliseconds=1)
        since, seen = cursor.get("since", began), cursor.get("seen", {})
        for path in filter(Path.is_file, known or self.usual_places(context)):
            with databases.opened(path, HOST.title) as database:
                if not _has_session(database, call.session):
                    continue
                found = database.execute(_OF_ONE_SESSION, {"session": call.session, "since": since})
                rows = [row for row in found if row["id"] not in seen]
            seen = seen | {row["id"]: row["updated"] for row in rows}
            since = max(since, max(seen.values(), default=0) - _OVERLAP_MILLISECONDS)
            recent = {name: updated for name, updated in seen.items() if updated >= since}
            items = databases.live_items(rows, _item, path, context)
            return Reading(items, {"file": str(path), "since": since, "seen": recent})
        return Reading((), cursor, reports_usage=not call.gates_tool)

    def usual_places(self, context: Context) -> list[Path]:
        """Return the database that `OPENCODE_DB` names, or else that of each release channel."""
        data = Path(context.env.get("XDG_DATA_HOME") or context.home() / ".local/share", "opencode")
        named = context.env.get("OPENCODE_DB")
        paths = [data / named] if named else sorted(data.glob(_FILE_PATTERN), reverse=True)
        return [path for path in paths if path.is_file()]

    def find_history(self, path: Path) -> list[Path]:
        """Return every database of OpenCode's below a folder, or the file that was named."""
        return sorted(path.rglob(_FILE_PATTERN)) if path.is_dir() else [path]

    def read_history(self, path: Path, baseline_of: BaselineLookup) -> Iterator[LogChunk]:
        """Yield all the spend in a database, except the tool calls that hooks have counted."""
        return _history(path, _OF_ALL_SESSIONS, baseline_of)

    def read_sessions(
        self, path: Path, baseline_of: BaselineLookup, sessions: Collection[str]
    ) -> Iterator[LogChunk]:
        """Read only some sessions, since one database holds them all."""
        return _history(path, _OF_SOME_SESSIONS, baseline_of, names=json.dumps([*sessions]))

    def first_responses(self, path: Path, since: str) -> Iterable[Logged]:
        """Return the first response of each session that has lately begun a message."""
        # A response is stored when its tools end, which may be long after its message began.
        active = (datetime.fromisoformat(since) - timedelta(days=1)).timestamp() * 1000
        chunks = _history(path, _FIRST_RESPONSES, lambda session: None, active=active)
        return [item for chunk in chunks for item in chunk.items]


def _history(
    path: Path, query: str, baseline_of: BaselineLookup, **values: object
) -> Iterator[LogChunk]:
    def is_uncounted(item: Logged) -> bool:
        baseline = None if item.response else baseline_of(item.session)
        return baseline is None or str(item.timestamp) < baseline.started_at

    with databases.opened(path, HOST.title) as database:
        rows = database.execute(query, {"since": 0, **values})
        for chunk in databases.chunks(rows, _item, path):
            yield chunk._replace(items=list(filter(is_uncounted, chunk.items)))


def _has_session(database: sqlite3.Connection, session: str) -> bool:
    if not databases.has_table(database, "session"):
        return False
    return bool(database.execute("SELECT 1 FROM session WHERE id = ?", [session]).fetchone())


def _item(row: sqlite3.Row) -> Logged:
    kind, tokens, cost, tool, call_id, status, error, exit_code, end = json.loads(row["fields"])
    agent = None if row["session_id"] == row["top"] else row["session_id"]
    spent_at = clock.stamp(_EPOCH + timedelta(milliseconds=end or row["created"]))
    item = Logged(row["id"], spent_at, row["top"], agent, folder=row["folder"])
    if kind == "tool":
        call = item._replace(key=tool_key(call_id or row["id"]), tool=tool or "unknown")
        # A command that was ended for taking too long has no exit code.
        failed = status == "error" or (tool == "bash" and exit_code != 0)
        output = error or row["output"]
        return marked(call._replace(ended=not was_refused(error), failed=failed, output=output))
    model, provider = (name if isinstance(name, str) else None for name in json.loads(row["model"]))
    cache = tokens.get("cache") or {}
    written = count(tokens, "output") + count(tokens, "reasoning")
    usage = Usage(count(tokens, "input"), written, count(cache, "read"), count(cache, "write"))
    response = Response(
        model or UNKNOWN_MODEL, usage, reported_usd_nanos=host_cost(cost), provider=provider
    )
    return item._replace(response=response, final=True)


USAGE = OpenCodeUsage()
