"""Reads a host's log from where the last reading stopped."""

import json
import os
import zlib
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from forge import files
from forge.core.responses import Response
from forge.core.text import parse_json
from forge.core.verdict import ESCALATE

MAX_LINE_BYTES = 64 * 1024 * 1024
#: Far more than any context window holds, so a row that claims it is damaged.
MAX_RESPONSE_TOKENS = 10**10
UNKNOWN_MODEL = "unknown"

Row = dict[str, Any]
#: What a parser carries from one row to the next. It is stored as JSON between readings.
#: Under "waiting" it may hold the key and signature of each call that has yet to end.
State = dict[str, Any]


class Logged(NamedTuple):
    """A model response or a tool call."""

    #: The same wherever the log, or a copy of it, mentions this again.
    key: str
    timestamp: object
    session: object
    agent: object
    response: Response | None = None
    tool: str | None = None
    #: Whether a fork copied it from its parent; None if the log does not say.
    copied: bool | None = None
    #: A call that has ended unrefused, perhaps with no hook: hosts fire none for an invalid one.
    ended: bool = False


class LogFormat(NamedTuple):
    #: May raise on a row of the wrong shape, which then counts as damaged.
    parse: Callable[[Row, State, Path], Iterable[Logged]]
    #: Further logs of the session whose main log this is.
    related: Callable[[Path, str], Iterable[Path]]
    #: Patterns for the names of log files.
    patterns: tuple[str, ...] = ("*.jsonl",)
    #: Related logs that take a search to find, which only an import has time for.
    searched: Callable[[Path], Iterable[Path]] = lambda main_log: ()


class Cursor(NamedTuple):
    offset: int = 0
    lines: int = 0
    checksum: int = 0
    state: State | None = None


def tool_key(call_id: str) -> str:
    return f"tool:{call_id}"


def call_signature(name: object, arguments: object) -> str:
    """Tells one waiting call from another where hooks give no id, and keeps none of its input."""
    return f"{name} {zlib.crc32(json.dumps(arguments, sort_keys=True).encode())}"


def was_refused(result: object) -> bool:
    return ESCALATE in str(result)


class LogReader:
    def __init__(self, log_format: LogFormat, path: Path, cursor: Cursor | None = None) -> None:
        self._parse, self.path = log_format.parse, path
        self.offset, self._lines, self._checksum, state = cursor or Cursor()
        self._state: State = dict(state or {})
        self.damaged_lines: list[int] = []

    def cursor(self) -> Cursor:
        return Cursor(self.offset, self._lines, self._checksum, self._state)

    def waiting_calls(self) -> dict[str, str]:
        return dict(self._state.get("waiting", ()))

    def read(
        self, *, finished: bool = False, pause: Callable[[], bool] = lambda: False
    ) -> Iterator[tuple[int, Logged]]:
        """Each new item, with the offset of its row.

        A live log's unfinished last line is left for next time; a `finished` log's is read.
        `pause` is asked now and then whether to stop early.
        """
        with open(self.path, "rb") as file:
            whole_file = self.path.suffix == ".json"  # one document, rewritten at each turn
            if whole_file or files.checksum_before(file, self.offset) != self._checksum:
                self.offset, self._lines, self._state = 0, 0, {}
            file.seek(self.offset)
            next_row = file.read if whole_file else file.readline
            while line := next_row(MAX_LINE_BYTES):
                if line[-1] != 10 and len(line) < MAX_LINE_BYTES and not (finished or whole_file):
                    break
                start, self.offset = self.offset, self.offset + len(line)
                self._lines += 1
                for item in self._items(line):
                    yield start, item
                if self._lines % 256 == 0 and pause():
                    break
            self._checksum = files.checksum_before(file, self.offset)

    def _items(self, line: bytes) -> Iterable[Logged]:
        try:
            items = list(self._parse(parse_json(line), self._state, self.path))
            for item in items:
                too_large = item.response and max(item.response.usage) > MAX_RESPONSE_TOKENS
                if too_large or not item.key:
                    raise ValueError
        except (ValueError, TypeError, LookupError, AttributeError, RecursionError):
            if line.strip():
                self.damaged_lines.append(self._lines)
            return ()
        return items


def size_of(path: Path) -> int | None:
    try:
        return os.stat(path).st_size
    except (FileNotFoundError, NotADirectoryError):
        return None
