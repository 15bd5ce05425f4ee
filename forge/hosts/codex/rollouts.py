"""Finds Codex's rollouts, and tells whose each is and which of its rows are copies.

They are filed by day, as YYYY/MM/DD, until a person archives them. Idle ones are compressed.
"""

import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from typing import BinaryIO, NamedTuple, cast

from forge.core import clock
from forge.core.context import Context
from forge.core.text import parse_json
from forge.hosts.base import BAD_ROW, text_of
from forge.hosts.codex.protocol import user_folder
from forge.hosts.logs import MAX_LINE_BYTES, LogFile, Row, State

PATTERNS = ("*.jsonl", "*.jsonl.zst")

_FOLDERS = ("sessions", "archived_sessions")
_DAY_FOLDER = re.compile(r"/\d{4}/\d\d/\d\d$")
_TIME_ORDERED_ID = re.compile(r"([0-9a-f]{8}-[0-9a-f]{4})-7[0-9a-f]{3}-[0-9a-f]{4}-[0-9a-f]{12}$")


class Thread(NamedTuple):
    """What the first header of a rollout says. A parser's state holds it as a list."""

    id: str | None = None
    #: The thread that a person started, which hooks name as the session.
    session: str | None = None
    #: The thread that this one was forked or spawned from.
    parent: str | None = None
    is_subagent: bool = False
    folder: str | None = None
    started_at: str | None = None
    #: The ordinal of its first row that is no copy. Only recent versions give it.
    first_own_row: int | None = None


def thread_of(header: Row) -> Thread:
    """Return the thread that a `session_meta` row describes."""
    meta = header["payload"]
    thread, session, source = text_of(meta, "id"), text_of(meta, "session_id"), meta.get("source")
    is_subagent = isinstance(source, dict) and "subagent" in source
    spawner = None
    if is_subagent:
        origin = source["subagent"]
        spawn = origin.get("thread_spawn") if isinstance(origin, dict) else None
        spawner = text_of(spawn, "parent_thread_id") or text_of(meta, "parent_thread_id")
    if session in (None, thread):  # Older subagents do not name the session that they work for.
        session = spawner or thread
    first_own_row = meta.get("subagent_history_start_ordinal")
    return Thread(
        id=thread,
        session=session,
        parent=spawner or text_of(meta, "forked_from_id"),
        is_subagent=is_subagent,
        folder=text_of(meta, "cwd"),
        started_at=clock.restamp(meta.get("timestamp") or header.get("timestamp")),
        first_own_row=first_own_row if type(first_own_row) is int else None,
    )


def is_copy(row: Row, thread: Thread, state: State) -> bool | None:
    """Return whether a row was copied from the thread's parent, or None if nothing tells.

    Copies come first, and often bear the time of the copying. But each turn's id says when the turn
    began, so `state` remembers whether the present turn is older than the thread.
    """
    if not thread.parent or state.get("is_copying") is False:
        return False
    payload, ordinal = row["payload"], row.get("ordinal")
    if thread.first_own_row is not None and type(ordinal) is int:
        return ordinal < thread.first_own_row
    if row.get("type") == "token_usage_record" and payload.get("thread_id"):
        return bool(payload["thread_id"] != thread.id)
    if row.get("type") == "turn_context" or payload.get("type") == "task_started":
        state["is_copying"] = _is_older(payload.get("turn_id"), thread.id)
    written_at = clock.restamp(row.get("timestamp"))
    if written_at and thread.started_at and written_at < thread.started_at:
        return True
    is_copying: bool | None = state.get("is_copying")
    return _is_older(payload.get("id"), thread.id) if is_copying is None else is_copying


def _is_older(one_id: object, other_id: object) -> bool | None:
    """Return whether one id was made before another, or None unless both begin with a time."""
    one, other = (_TIME_ORDERED_ID.search(str(each)) for each in (one_id, other_id))
    return one[1] < other[1] if one and other else None


def usual_places(context: Context) -> list[Path]:
    """Return the folders that hold a user's current and archived rollouts."""
    return [user_folder(context) / name for name in _FOLDERS]


def later_logs(main_log: Path) -> list[Path]:
    """Return the rollouts that continue a log's thread, and those of its subagents and theirs."""
    main = _thread_in(main_log)
    if not main.id:
        return []
    later = [log for log in _logs_near(main_log) if log.name > main_log.name]
    family: set[str | None] = {main.id}
    found = []
    # Names begin with the time, so a thread comes before those that it spawned.
    for log in sorted(later, key=lambda log: log.name):
        thread = _thread_in(log)
        spawner = thread.parent if thread.is_subagent else None
        if thread.id and family & {thread.id, thread.session, spawner}:
            family.add(thread.id)
            found.append(log)
    return found


def _logs_near(log: Path) -> list[Path]:
    """Return the rollouts of the collection that a log belongs to."""
    is_by_day = _DAY_FOLDER.search(log.parent.as_posix())
    top = log.parents[3] if is_by_day else log.parent
    if top.name in _FOLDERS:
        places = [(top.parent / name, "**/") for name in _FOLDERS]
    else:
        places = [(top, "*/*/*/" if is_by_day else "")]
    return [
        path
        for folder, depth in places
        for pattern in PATTERNS
        for path in folder.glob(depth + pattern)
    ]


def _thread_in(log: Path) -> Thread:
    """Return the thread that a log's header describes, or an empty one if it cannot be read."""
    with suppress(OSError, EOFError, *BAD_ROW):
        if log.is_file():
            status = log.stat()
            return _read_header(log, (status.st_ino, status.st_size, status.st_mtime_ns))
    return Thread()


@lru_cache(maxsize=8192)
def _read_header(log: Path, version: tuple[int, ...]) -> Thread:
    """Read a header once for each version of its file, however many logs an import names."""
    _, stored, opener = LogFile.at(log, ZSTANDARD)
    with opener(stored) as file:
        return thread_of(parse_json(file.readline(MAX_LINE_BYTES)))


@contextmanager
def _open_archive(path: Path) -> Iterator[BinaryIO]:
    """Give the block an archive's content. Reading raises EOFError where it is cut or damaged."""
    if sys.version_info >= (3, 14):
        from compression import zstd
    else:
        from backports import zstd

    try:
        with zstd.ZstdFile(path) as file:
            yield cast(BinaryIO, file)
    except zstd.ZstdError as error:
        raise EOFError(str(error)) from error


ZSTANDARD = (".zst", _open_archive)
