"""Finds Codex's rollouts. They are filed by day, as YYYY/MM/DD, until a person archives them."""

import re
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from forge.core.context import Context
from forge.core.text import parse_json
from forge.hosts.codex.app_server import codex_home
from forge.hosts.codex.archives import ZSTANDARD
from forge.hosts.codex.threads import Thread, thread_of
from forge.hosts.logs import MAX_LINE_BYTES, LogFile

PATTERNS = ("*.jsonl", f"*.jsonl{ZSTANDARD.suffix}")

_FOLDERS = ("sessions", "archived_sessions")
_DAY_FOLDER = re.compile(r"/\d{4}/\d\d/\d\d$")


def usual_places(context: Context) -> list[Path]:
    """Return the folders that hold a user's current and archived rollouts."""
    return [codex_home(context) / name for name in _FOLDERS]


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
    with suppress(OSError, EOFError, ValueError, TypeError, LookupError, AttributeError):
        if log.is_file():
            status = log.stat()
            return _read_header(log, (status.st_ino, status.st_size, status.st_mtime_ns))
    return Thread()


@lru_cache(maxsize=8192)
def _read_header(log: Path, version: tuple[int, ...]) -> Thread:
    """Read a header once for each version of its file, however many logs an import names."""
    with suppress(RecursionError), LogFile.at(log, ZSTANDARD).open() as file:
        return thread_of(parse_json(file.readline(MAX_LINE_BYTES)))
    return Thread()
