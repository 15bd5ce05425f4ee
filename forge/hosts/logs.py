"""Reads a host's log from where the last reading stopped."""

import json
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from forge.core.context import Context
from forge.core.text import parse_json
from forge.hosts.usage import BAD_ROW, Logged, checked
from forge.tail import Bookmark, Opener, Tail, open_plain

MAX_LINE_BYTES = 64 * 1024 * 1024
#: A parser finds this in its state when rows before the present one were skipped.
AFTER_GAP = "after_gap"

#: This much is read at each end of a history that is skipped.
_CONTEXT_BYTES = 1024 * 1024
#: This much of its end is searched for a format's context marks.
_SEARCHED_BYTES = 32 * 1024 * 1024

Row = dict[str, Any]
#: What a parser carries from one row to the next. It is stored as JSON between readings.
#: Under "waiting" it may hold the key and signature of each call that has yet to end.
State = dict[str, Any]


class LogFormat(NamedTuple):
    """Describes how one host lays out its logs."""

    #: Reads one row. It may raise on a row of the wrong shape, which then counts as damaged.
    parse: Callable[[Row, State, Path], Iterable[Logged]]
    #: Gives the folders in which the host keeps all of a user's logs.
    usual_places: Callable[[Context], Iterable[Path]]
    #: Finds the further logs of the session whose main log this is.
    related: Callable[[Path, str], Iterable[Path]] = lambda main_log, session: ()
    #: Patterns for the names of log files.
    patterns: tuple[str, ...] = ("*.jsonl",)
    #: Finds related logs that take a search to find, which only an import has time for.
    searched: Callable[[Path], Iterable[Path]] = lambda main_log: ()
    #: Bytes that mark the kinds of row on which later rows depend, such as one that sets the model.
    context_marks: tuple[bytes, ...] = ()
    #: What the host adds to the name of a log that it compresses, and what opens such a log.
    compression: tuple[str, Opener] | None = None


class LogFile(NamedTuple):
    """Says where a log is stored. It keeps its name and its offsets when it is compressed."""

    #: The log's path when it is not compressed.
    plain: Path
    stored: Path
    opener: Opener = open_plain

    @classmethod
    def at(cls, path: Path, compression: tuple[str, Opener] | None) -> "LogFile":
        """Return the log that a path names, in its other form if only that one exists."""
        if compression is None:
            return cls(path, path)
        suffix, opener = compression
        plain = Path(str(path).removesuffix(suffix))
        archive = Path(f"{plain}{suffix}")
        if os.path.exists(archive) and (path == archive or not os.path.exists(plain)):
            return cls(plain, archive, opener)
        return cls(plain, plain)

    def size(self) -> int:
        """Return how many bytes of content can be read, which is 0 if there is no such log."""
        size = 0
        with suppress(EOFError, FileNotFoundError, NotADirectoryError):
            if self.stored == self.plain:
                return os.stat(self.stored).st_size
            with self.opener(self.stored) as file:
                while chunk := file.read(_CONTEXT_BYTES):
                    size += len(chunk)
        return size


class LogReader:
    """Parses one log, from a bookmark on."""

    def __init__(
        self,
        log_format: LogFormat,
        path: Path,
        bookmark: Mapping[str, Any] | None = None,
        decode: Callable[[bytes], Row] = parse_json,
    ) -> None:
        self._format, self._decode = log_format, decode
        self.log = LogFile.at(path, log_format.compression)
        place = dict(bookmark or {})
        #: Whether some of the log was skipped, so that its lines have no known numbers.
        self.has_gap: bool = place.pop("has_gap", False)
        self._state: State = json.loads(json.dumps(place.pop("state", {})))  # `deepcopy` is slower.
        self.tail = Tail(self.log.stored, Bookmark(**place), self.log.opener)
        #: The offset at which each damaged line begins, by its number.
        self.damaged: dict[int, int] = {}

    def bookmark(self) -> dict[str, Any]:
        """Return the place from which the next reading should start, with the parser's state."""
        return self.tail.bookmark()._asdict() | {"state": self._state, "has_gap": self.has_gap}

    def waiting_calls(self) -> dict[str, str]:
        """Return the key and the signature of each call that has yet to end."""
        return dict(self._state.get("waiting", ()))

    def skip_to(self, offset: int) -> None:
        """Move on to shortly before `offset`, so that a long earlier history costs no time.

        Parsers need their context. So they still get the first row, the marked rows near the start,
        the latest row with each mark, and the whole of the last stretch.
        """
        if offset - self.tail.offset < 2 * _CONTEXT_BYTES:
            return
        marks, end = self._format.context_marks, offset - _CONTEXT_BYTES
        with suppress(EOFError), self.log.opener(self.log.stored) as file:
            self._take_context([file.readline(MAX_LINE_BYTES)])
            self._take_context(_latest_rows(file.read(_CONTEXT_BYTES), marks))
            self._state[AFTER_GAP] = self.has_gap = True
            start = file.seek(max(0, end - (_SEARCHED_BYTES if marks else _CONTEXT_BYTES)))
            stretch = file.read(end - start)
            self._take_context(_latest_rows(stretch, marks))
            row = stretch.rfind(b"\n") + 1
            self.tail.skip_to(start + row if row else end + len(file.readline(MAX_LINE_BYTES)))

    def read(
        self, *, finished: bool = False, pause: Callable[[], bool] = lambda: False
    ) -> Iterator[tuple[int, Logged]]:
        """Yield each new item, together with the offset of its row.

        A live log's unfinished last line is left for next time, but that of a `finished` log is
        read. `pause` is asked now and then whether to stop early.
        """
        as_one = self.log.plain.suffix == ".json"  # It is one document, rewritten each turn.
        lines = self.tail.read(MAX_LINE_BYTES, finished=finished, as_one=as_one)
        for count, (offset, number, line) in enumerate(lines, 1):
            if offset == 0:  # The log is new, or has been replaced.
                self._state, self.has_gap = {}, False
            try:
                items = self._parse(line)
            except BAD_ROW:
                items = []
                if line.strip():  # An overlong line comes in pieces, which have one number.
                    self.damaged.setdefault(number, offset)
            for item in items:
                yield offset, item
            if count % 256 == 0 and pause():
                return
        if self.tail.broken_line:  # The rest of an archive is lost, and counts as one line.
            self.damaged.setdefault(self.tail.broken_line, self.tail.offset)

    def _take_context(self, lines: Iterable[bytes]) -> None:
        """Let the parser learn from rows whose spend is not wanted."""
        for line in lines:
            with suppress(*BAD_ROW):
                self._parse(line)

    def _parse(self, line: bytes) -> list[Logged]:
        return [*map(checked, self._format.parse(self._decode(line), self._state, self.log.plain))]


def _latest_rows(stretch: bytes, marks: Iterable[bytes]) -> list[bytes]:
    """Return the last finished row that holds each mark, in the order in which they were logged."""
    end = stretch.rfind(b"\n") + 1
    places = (stretch.rfind(mark, 0, end) for mark in marks)
    starts = {stretch.rfind(b"\n", 0, place) + 1 for place in places if place >= 0}
    return [stretch[start : stretch.index(b"\n", start)] for start in sorted(starts)]
