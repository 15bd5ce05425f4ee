"""Reads a host's log from where the last reading stopped."""

import json
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from forge import files
from forge.core.context import Context
from forge.core.text import parse_json
from forge.core.wording import ESCALATE
from forge.hosts.usage import Logged

MAX_LINE_BYTES = 64 * 1024 * 1024
#: Far more than any context window holds, so a row that claims it is damaged.
MAX_RESPONSE_TOKENS = 10**10
#: A parser finds this in its state when rows before the present one were skipped.
AFTER_GAP = "after_gap"

#: This much is read at each end of a history that is skipped.
_CONTEXT_BYTES = 1024 * 1024
#: This much of its end is searched for a format's context marks.
_SEARCHED_BYTES = 32 * 1024 * 1024
#: Many rows are longer than the default buffer.
_BUFFER_BYTES = 64 * 1024
_BAD_ROW = (ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError)

Row = dict[str, Any]
#: What a parser carries from one row to the next. It is stored as JSON between readings.
#: Under "waiting" it may hold the key and signature of each call that has yet to end.
State = dict[str, Any]


class Compression(NamedTuple):
    """Describes how a host compresses the logs that it has finished with."""

    #: What it adds to the name of such a log.
    suffix: str
    #: Opens the content. Reading raises EOFError where the archive is cut short or damaged.
    open: Callable[[Path], AbstractContextManager[BinaryIO]]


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
    #: Bytes that mark the kinds of row on which later rows depend, such as one that sets the model.
    context_marks: tuple[bytes, ...] = ()
    compression: Compression | None = None


class LogFile(NamedTuple):
    """Says where a log is stored. It keeps its name and its offsets when it is compressed."""

    #: The log's path when it is not compressed.
    plain: Path
    stored: Path
    #: This is None if it is stored as plain text.
    compression: Compression | None = None

    @classmethod
    def at(cls, path: Path, compression: Compression | None) -> "LogFile":
        """Return the log that a path names, in its other form if only that one exists."""
        if compression is None:
            return cls(path, path)
        plain = Path(str(path).removesuffix(compression.suffix))
        archive = Path(f"{plain}{compression.suffix}")
        if os.path.exists(archive) and (path == archive or not os.path.exists(plain)):
            return cls(plain, archive, compression)
        return cls(plain, plain)

    def open(self) -> AbstractContextManager[BinaryIO]:
        """Open the log's content for reading."""
        if self.compression:
            return self.compression.open(self.stored)
        return open(self.stored, "rb", buffering=_BUFFER_BYTES)

    def size(self) -> int:
        """Return how many bytes of content can be read, which is 0 if there is no such log."""
        if not self.compression:
            return size_of(self.stored) or 0
        size = 0
        with suppress(EOFError), self.open() as file:
            for chunk in iter(lambda: file.read(_CONTEXT_BYTES), b""):
                size += len(chunk)
        return size

    def version(self) -> str:
        """Return text that changes whenever the file does, or none if it is missing or empty."""
        with suppress(FileNotFoundError, NotADirectoryError):
            status = os.stat(self.stored)
            return f"{status.st_size}:{status.st_mtime_ns}" if status.st_size else ""
        return ""


class Bookmark(NamedTuple):
    """Says how far one log has been read."""

    offset: int = 0
    lines: int = 0
    checksum: int = 0
    state: State | None = None
    #: Whether the log has ever been cut short or replaced since it was first read.
    was_rewritten: bool = False
    #: Whether some of it was skipped, so that `lines` is no line number.
    has_gap: bool = False
    #: The version of the file that was last read to its end.
    version: str = ""


def was_refused(result: object) -> bool:
    """Return whether a tool's result is one of Forge's refusals."""
    return ESCALATE in str(result)


class LogReader:
    """Reads one log, from a bookmark on."""

    def __init__(
        self,
        log_format: LogFormat,
        path: Path,
        bookmark: Bookmark | None = None,
        decode: Callable[[bytes], Row] = parse_json,
    ) -> None:
        start = bookmark or Bookmark()
        self._format, self.path, self._decode = log_format, path, decode
        self.log = LogFile.at(path, log_format.compression)
        self.offset, self._lines, self._checksum = start.offset, start.lines, start.checksum
        self.was_rewritten, self.has_gap = start.was_rewritten, start.has_gap
        self._version = start.version
        self._state: State = json.loads(json.dumps(start.state or {}))  # `deepcopy` is slower.
        #: The number of each damaged line, and the offset at which each begins.
        self.damaged_lines: list[int] = []
        self.damaged_offsets: list[int] = []

    def bookmark(self) -> Bookmark:
        """Return the place from which the next reading should start."""
        place = self.offset, self._lines, self._checksum
        return Bookmark(*place, self._state, self.was_rewritten, self.has_gap, self._version)

    def waiting_calls(self) -> dict[str, str]:
        """Return the key and the signature of each call that has yet to end."""
        return dict(self._state.get("waiting", ()))

    def has_news(self) -> bool:
        """Return whether the log may hold rows that have not been read."""
        return self.log.version() not in ("", self._version)

    def skip_to(self, offset: int) -> None:
        """Move on to shortly before `offset`, so that a long earlier history costs no time.

        Parsers need their context. So they still get the first row, the marked rows near the start,
        the latest row with each mark, and the whole of the last stretch.
        """
        if offset - self.offset < 2 * _CONTEXT_BYTES or self.log.size() < offset:
            return
        marks, end = self._format.context_marks, offset - _CONTEXT_BYTES
        with suppress(EOFError), self.log.open() as file:
            self._take_context([file.readline(MAX_LINE_BYTES)])
            self._take_context(_latest_rows(file.read(_CONTEXT_BYTES), marks))
            self._state[AFTER_GAP] = self.has_gap = True
            start = file.seek(max(0, end - (_SEARCHED_BYTES if marks else _CONTEXT_BYTES)))
            stretch = file.read(end - start)
            self._take_context(_latest_rows(stretch, marks))
            last_row = stretch.rfind(b"\n") + 1
            self.offset = start + last_row if last_row else end + len(file.readline(MAX_LINE_BYTES))
            self._checksum = files.checksum_before(file, self.offset)

    def read(
        self, *, finished: bool = False, pause: Callable[[], bool] = lambda: False
    ) -> Iterator[tuple[int, Logged]]:
        """Yield each new item, together with the offset of its row.

        A live log's unfinished last line is left for next time, but that of a `finished` log is
        read. `pause` is asked now and then whether to stop early.
        """
        version, is_paused = self.log.version(), False
        try:
            with self.log.open() as file:
                for number, (start, line) in enumerate(self._rows(file, finished=finished), 1):
                    for item in self._items(start, line):
                        yield start, item
                    is_paused = number % 256 == 0 and pause()
                    if is_paused:
                        break
                if not (finished and self.log.compression):  # Going back means unpacking it again.
                    self._checksum = files.checksum_before(file, self.offset)
        except EOFError:  # The rest of an archive is lost, and that counts as one damaged line.
            self._note_damage(self.offset)
        self._version = "" if is_paused else version

    def _rows(self, file: BinaryIO, *, finished: bool) -> Iterator[tuple[int, bytes]]:
        """Yield each unread row with its offset, from the start if the log has been replaced."""
        whole_file = self.path.suffix == ".json"  # It is one document, rewritten each turn.
        if whole_file or files.checksum_before(file, self.offset) != self._checksum:
            self.was_rewritten |= self.offset > 0
            self.offset, self._lines, self._checksum, self._state = 0, 0, 0, {}
            self.has_gap = False
        file.seek(self.offset)
        next_row = file.read if whole_file else file.readline
        for line in iter(lambda: next_row(MAX_LINE_BYTES), b""):
            is_whole = line.endswith(b"\n")
            if not (is_whole or finished or whole_file or len(line) == MAX_LINE_BYTES):
                return
            start, self.offset = self.offset, self.offset + len(line)
            yield start, line

    def _take_context(self, lines: Iterable[bytes]) -> None:
        """Let the parser learn from rows whose spend is not wanted."""
        for line in lines:
            with suppress(*_BAD_ROW):
                self._parse(line)

    def _items(self, start: int, line: bytes) -> list[Logged]:
        """Return the items in a row, or note that the row is damaged."""
        items = []
        try:
            items = self._parse(line)
        except _BAD_ROW:
            if line.strip():
                self._note_damage(start)
        self._lines += line.endswith(b"\n")
        return items

    def _parse(self, line: bytes) -> list[Logged]:
        items = list(self._format.parse(self._decode(line), self._state, self.log.plain))
        for item in items:
            too_large = item.response and max(item.response.usage) > MAX_RESPONSE_TOKENS
            if too_large or not item.key:
                raise ValueError
        return items

    def _note_damage(self, offset: int) -> None:
        number = self._lines + 1
        if number not in self.damaged_lines[-1:]:  # An overlong line is read in several pieces.
            self.damaged_lines.append(number)
            self.damaged_offsets.append(offset)


def _latest_rows(stretch: bytes, marks: Iterable[bytes]) -> list[bytes]:
    """Return the last finished row that holds each mark, in the order in which they were logged."""
    end = stretch.rfind(b"\n") + 1
    places = (stretch.rfind(mark, 0, end) for mark in marks)
    starts = {stretch.rfind(b"\n", 0, place) + 1 for place in places if place >= 0}
    return [stretch[start : stretch.index(b"\n", start)] for start in sorted(starts)]


def size_of(path: Path) -> int | None:
    """Return a file's size, or None if there is no such file."""
    try:
        return os.stat(path).st_size
    except (FileNotFoundError, NotADirectoryError):
        return None
