"""Reads the JSON files in which OpenCode 1.1 and older kept each session, message and part.

A session's own file stands for all of them. Parts kept their ids when they moved to the database.
"""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from forge import files
from forge.core.errors import InputError
from forge.core.text import parse_json
from forge.hosts import databases
from forge.hosts.base import BAD_ROW, LogChunk, Logged, checked
from forge.hosts.logs import MAX_LINE_BYTES, files_below
from forge.hosts.opencode.protocol import HOST
from forge.hosts.opencode.records import Message, Origin, call_in, response_in

_SESSIONS = "ses_*.json"
_MAX_DEPTH = 20


def is_session(path: Path) -> bool:
    """Return whether a path has the form `session/PROJECT/ID.json`."""
    return path.absolute().match(f"session/*/{_SESSIONS}")


def history_below(folder: Path, database_names: str) -> list[Path]:
    """Return the databases below a folder, and the files of the sessions that are in none."""
    found = [*files_below(folder, (database_names, _SESSIONS))]
    sessions = [path for path in found if is_session(path)]
    moved: set[str] = set()
    for data in {path.absolute().parents[3] for path in sessions}:
        for path in data.glob(database_names):
            with suppress(InputError), databases.opened(path, HOST.title) as database:
                moved.update(name for (name,) in database.execute("SELECT id FROM session"))
    unmoved = sorted(path for path in sessions if path.stem not in moved)
    return [*sorted(path for path in found if path.suffix == ".db"), *unmoved]


def chunks(path: Path) -> Iterator[LogChunk]:
    """Yield the spend of one session, a message at a time."""
    storage, damaged = path.absolute().parents[2], []
    try:
        session = top = _read(path)
        for _ in range(_MAX_DEPTH):
            parent = path.with_name(f"{top.get('parentID')}.json")
            if not parent.is_file():
                break
            top = _read(parent)
        origin = Origin("", path.stem, top["id"], top.get("directory"))
        began = int(session["time"]["created"])
    except BAD_ROW:
        raise InputError(f"{path} cannot be read as a session of OpenCode. Repair it") from None
    for file in sorted((storage / "message" / path.stem).glob("*.json")):
        items: list[Logged] = []
        try:
            fields = _read(file)
            when = fields["time"]["created"], fields["time"].get("completed")
            message = Message(fields.get("modelID"), fields.get("providerID"), *when)
            # A fork copies its parent's messages with their old times.
            is_own = fields["role"] == "assistant" and message.created >= began
        except BAD_ROW:
            damaged.append(file)
            continue
        for part in sorted((storage / "part" / file.stem).glob("*.json")) if is_own else ():
            try:
                items += map(checked, _items(_read(part), origin._replace(id=part.stem), message))
            except BAD_ROW:
                damaged.append(part)
        yield LogChunk(items, 0)
    more = f" and {len(damaged) - 1} more" if damaged[1:] else ""
    note = (
        f"has a damaged file, {damaged[0]}{more}. Any spend there is not counted"
        if damaged
        else None
    )
    yield LogChunk((), path.stat().st_size, unmetered=note)


def _items(part: Any, origin: Origin, message: Message) -> Iterator[Logged]:
    spent_at, state = message.completed or message.created, part.get("state") or {}
    if part["type"] == "step-finish":
        yield response_in(origin, spent_at, message, part["tokens"], part.get("cost"))
    elif part["type"] == "tool" and state.get("status") in ("completed", "error"):
        at = (state.get("time") or {}).get("end") or spent_at
        exit_code = (state.get("metadata") or {}).get("exit")
        yield call_in(
            origin, at, part["tool"], part.get("callID"), state.get("error"), exit_code, None
        )


def _read(path: Path) -> Any:
    return parse_json(files.read_bytes(path, MAX_LINE_BYTES) or b"")
