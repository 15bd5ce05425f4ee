"""Reads OpenCode's database, and for an import also the files that came before it."""

import json
import sqlite3
from collections.abc import Collection, Iterable, Iterator
from datetime import datetime, timedelta
from pathlib import Path

from forge.core.context import Context
from forge.hosts import databases
from forge.hosts.base import (
    Baseline,
    BaselineLookup,
    Cursor,
    HookCall,
    LogChunk,
    Logged,
    Reading,
    UsageSource,
)
from forge.hosts.opencode import queries
from forge.hosts.opencode.protocol import HOST
from forge.hosts.opencode.records import EPOCH, Message, Origin, call_in, response_in

_DATABASES = "opencode*.db"
#: A row gets its time before it is stored, so each reading looks this far back again.
_OVERLAP_MILLISECONDS = 10_000


class OpenCodeUsage(UsageSource):
    """Reads a session with its subagents. The cursor holds a time, and the rows seen since."""

    def baseline(self, call: HookCall, context: Context) -> Baseline:
        """Return the present time, since every row has a time of its own."""
        return Baseline(context.timestamp())

    def read(self, call: HookCall, baseline: Baseline, cursor: Cursor, context: Context) -> Reading:
        """Return the responses and the ended tool calls that the session has gained."""
        known = [Path(cursor["file"])] if "file" in cursor else []
        began = (datetime.fromisoformat(baseline.started_at) - EPOCH) // timedelta(milliseconds=1)
        since, seen = cursor.get("since", began), cursor.get("seen", {})
        for path in filter(Path.is_file, known or _usual_databases(context)):
            with databases.opened(path, HOST.title) as database:
                versions = queries.versions_in(database, call.session)
                if not versions:
                    continue
                wanted = {"session": call.session, "since": since}
                found = queries.rows(database, versions, queries.ONE_SESSION, wanted)
                # A call can be in two tables while its message is being finished.
                rows = {row["id"]: row for row in found if row["id"] not in seen}.values()
            seen = seen | {row["id"]: row["updated"] for row in rows}
            since = max(since, max(seen.values(), default=0) - _OVERLAP_MILLISECONDS)
            recent = {name: updated for name, updated in seen.items() if updated >= since}
            items = databases.live_items(rows, _item, path, context)
            return Reading(items, {"file": str(path), "since": since, "seen": recent})
        return Reading((), cursor, reports_usage=not call.gates_tool)

    def usual_places(self, context: Context) -> list[Path]:
        """Return the databases, and the folder of an early version's sessions."""
        early = _data_folder(context) / "storage/session"
        return [*_usual_databases(context), *([early] if early.is_dir() else [])]

    def find_history(self, path: Path) -> list[Path]:
        """Return the file that was named, or those below a folder that hold sessions."""
        from forge.hosts.opencode import storage

        return storage.history_below(path, _DATABASES) if path.is_dir() else [path]

    def read_history(self, path: Path, baseline_of: BaselineLookup) -> Iterator[LogChunk]:
        """Yield all the spend in a database, except the tool calls that hooks have counted."""
        return _history(path, queries.ALL_SESSIONS, baseline_of)

    def read_sessions(
        self, path: Path, baseline_of: BaselineLookup, sessions: Collection[str]
    ) -> Iterator[LogChunk]:
        """Read only some sessions, since one database holds them all."""
        return _history(path, queries.SOME_SESSIONS, baseline_of, names=json.dumps([*sessions]))

    def first_responses(self, path: Path, since: str) -> Iterable[Logged]:
        """Return the first response of each session that has lately begun a message."""
        if path.suffix == ".json":
            return super().first_responses(path, since)
        # A response is stored when its tools end, which may be long after its message began.
        active = (datetime.fromisoformat(since) - timedelta(days=1)).timestamp() * 1000
        chunks = _chunks(path, queries.FIRST_RESPONSES, {"active": active})
        return [item for chunk in chunks for item in chunk.items]


def _history(
    path: Path, selection: queries.Selection, baseline_of: BaselineLookup, **values: object
) -> Iterator[LogChunk]:
    def is_uncounted(item: Logged) -> bool:
        baseline = None if item.response else baseline_of(item.session)
        return baseline is None or str(item.timestamp) < baseline.started_at

    for chunk in _chunks(path, selection, values):
        yield chunk._replace(items=list(filter(is_uncounted, chunk.items)))


def _chunks(
    path: Path, selection: queries.Selection, values: dict[str, object]
) -> Iterator[LogChunk]:
    from forge.hosts.opencode import storage

    if storage.is_session(path):
        yield from storage.chunks(path)
        return
    with databases.opened(path, HOST.title) as database:
        versions = queries.versions_in(database)
        if not versions:
            raise sqlite3.DatabaseError("it has no table of sessions")
        rows = queries.rows(database, versions, selection, {"since": 0, **values})
        yield from databases.chunks(rows, _item, path)


def _data_folder(context: Context) -> Path:
    return Path(context.env.get("XDG_DATA_HOME") or context.home() / ".local/share", "opencode")


def _usual_databases(context: Context) -> list[Path]:
    """Return the database that `OPENCODE_DB` names, or else that of each release channel."""
    data, named = _data_folder(context), context.env.get("OPENCODE_DB")
    paths = [data / named] if named else sorted(data.glob(_DATABASES), reverse=True)
    return [path for path in paths if path.is_file()]


def _item(row: sqlite3.Row) -> Logged:
    origin = Origin(row["id"], row["session_id"], row["top"], row["folder"])
    match json.loads(row["fields"]):
        case [tokens, cost]:
            model, provider, completed = json.loads(row["model"])
            message = Message(model, provider, row["asked"], completed)
            return response_in(origin, message.time_of(row["created"]), message, tokens, cost)
        case fields:
            tool, call_id, error, exit_code, end = fields
            at = end or row["created"]
            return call_in(origin, at, tool, call_id, error, exit_code, row["output"])


USAGE = OpenCodeUsage()
