"""Reads a host's log from where the last reading stopped."""

import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from forge import files
from forge.core.context import Context
from forge.core.text import parse_json
from forge.core.wording import ESCALATE
from forge.hosts.usage import Logged

MAX_LINE_BYTES = 64 * 1024 * 1024
#: Far more than any context window holds, so a row that claims it is damaged.
MAX_RESPONSE_TOKENS = 10**10

_CONTEXT_BYTES = 1024 * 1024

Row = dict[str, Any]
#: What a parser carries from one row to the next. It is stored as JSON between readings.
#: Under "waiting" it may hold the key and signature of each call that has yet to end.
State = dict[str, Any]


class LogFormat(NamedTuple):
    """Describes how one host lays out its logs."""

    #: Reads one row. It may raise on a row of the wrong shape, which then counts as damaged.
    parse: Callable[[Row, State, Path], Iterable[Logged]]
    #: Finds the further logs of the session whose main log this is.
    related: Callable[[Path, str], Iterable[Path]]
    #: Gives the folders in which the host keeps all of a user's logs.
    usual_places: Callable[[Context], Iterable[Path]]
    #: Patterns for the names of log files.
    patterns: tuple[str, ...] = ("*.jsonl",)
    #: Finds related logs that take a search to find, which only an import has time for.
    searched: Callable[[Path], Iterable[Path]] = lambda main_log: ()


class Bookmark(NamedTuple):
    """Says how far one log has been read."""

    offset: int = 0
    lines: int = 0
    checksum: int = 0
    state: State | None = None
    #: Whether the log has ever been cut short or replaced since it was first read.
    was_rewritten: bool = False


def was_refused(result: object) -> bool:
    """Return whether a tool's result is one of Forge's refusals."""
    return ESCALATE in str(result)


class LogReader:
    """Reads one log, from a bookmark on."""

    def __init__(self, log_format: LogFormat, path: Path, bookmark: Bookmark | None = None) -> None:
        self._parse, self.path = log_format.parse, path
        self.offset, self._lines, self._checksum, state, self.was_rewritten = bookmark or Bookmark()
        self._state: State = dict(state or {})
        self.damaged_lines: list[int] = []

    def bookmark(self) -> Bookmark:
        """Return the place from which the next reading should start."""
        return Bookmark(self.offset, self._lines, self._checksum, self._state, self.was_rewritten)

    def waiting_calls(self) -> dict[str, str]:
        """Return the key and the signature of each call that has yet to end."""
        return dict(self._state.get("waiting", ()))

    def skip_to(self, offset: int) -> None:
        """Move on to shortly before `offset`, so that a long earlier history costs no time.

        The log's first line and the last stretch are still read, since parsers need their context.
        """
        if offset - self.offset < 2 * _CONTEXT_BYTES or (size_of(self.path) or 0) < offset:
            return
        with open(self.path, "rb") as file:
            self._items(file.readline(MAX_LINE_BYTES))
            file.seek(offset - _CONTEXT_BYTES)
            file.readline(MAX_LINE_BYTES)
            self.offset = file.tell()
            self._checksum = files.checksum_before(file, self.offset)

    def read(
        self, *, finished: bool = False, pause: Callable[[], bool] = lambda: False
    ) -> Iterator[tuple[int, Logged]]:
        """Yield each new item, together with the offset of its row.

        A live log's unfinished last line is left for next time, but that of a `finished` log is
        read. `pause` is asked now and then whether to stop early.
        """
        with open(self.path, "rb") as file:
            whole_file = self.path.suffix == ".json"  # It is one document, rewritten each turn.
            if whole_file or files.checksum_before(file, self.offset) != self._checksum:
                self.was_rewritten |= self.offset > 0
                self.offset, self._lines, self._state = 0, 0, {}
            file.seek(self.offset)
            next_row = file.read if whole_file else file.readline
            while line := next_row(MAX_LINE_BYTES):
                if (
                    not line.endswith(b"\n")
                    and len(line) < MAX_LINE_BYTES
                    and not (finished or whole_file)
                ):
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
    """Return a file's size, or None if there is no such file."""
    try:
        return os.stat(path).st_size
    except (FileNotFoundError, NotADirectoryError):
        return None
