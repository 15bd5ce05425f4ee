"""Reads the log files to which most hosts append their responses, for a hook or for an import."""

import json
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from fnmatch import fnmatch
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from forge.core import clock
from forge.core.context import Context
from forge.core.text import checksum, counted, parse_json
from forge.hosts.base import (
    BAD_ROW,
    Baseline,
    BaselineLookup,
    Cursor,
    HookCall,
    LogChunk,
    Logged,
    Reading,
    UsageSource,
    checked,
)
from forge.tail import Bookmark, Opener, Tail, open_plain

MAX_LINE_BYTES = 64 * 1024 * 1024
#: A parser finds this in its state when rows before the present one were skipped.
AFTER_GAP = "after_gap"
#: Under this, a parser keeps what `LogChunk.unmetered` should say if the log ends here.
UNMETERED = "unmetered"
#: A parser sets this by default at a model's reply, and clears it at any usage.
NO_USAGE = (
    "has a model's replies, but no usage that Forge can read, so their tokens are not counted. "
    "If the host has changed its format, upgrade Forge"
)

#: This much is read at each end of a history that is skipped.
_CONTEXT_BYTES = 1024 * 1024
#: This much of its end is searched for a format's context marks.
_SEARCHED_BYTES = 32 * 1024 * 1024
_READ_SECONDS = 1.2
_MAX_ITEMS = 5000
#: This keeps the `session.started` event under 8 KB.
_MAX_LISTED_LOGS = 150
_CHUNK_ITEMS = 500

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

    def unmetered(self) -> str | None:
        """Return what to say of the spend that the rows so far show, but give no figures for."""
        return self._state.get(UNMETERED) or None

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


class LogFiles(UsageSource):
    """Reads logs in one format. Its cursor holds a bookmark for each log of the session."""

    def __init__(self, log_format: LogFormat) -> None:
        self._format = log_format

    def baseline(self, call: HookCall, context: Context) -> Baseline:
        """Return the present size of each log, as words of the form CHECKSUM-OF-NAME:SIZE."""
        paths = _with_related(self._format, call.logs, call.session)
        sizes = {path: LogFile.at(path, self._format.compression).size() for path in paths}
        logs = [log for log, size in sizes.items() if size]
        words = [f"{checksum(log.name)}:{sizes[log]}" for log in logs[:_MAX_LISTED_LOGS]]
        # A log that is one JSON document is rewritten whole, so its size marks nothing.
        by_time = len(logs) > len(words) or any(log.suffix == ".json" for log in logs)
        return Baseline(context.timestamp(), " ".join(words), call.replays or by_time)

    def read(self, call: HookCall, baseline: Baseline, cursor: Cursor, context: Context) -> Reading:
        """Return what the session's logs have gained since their bookmarks."""
        return _LiveReading(self._format, baseline, cursor, context).read(call)

    def usual_places(self, context: Context) -> list[Path]:
        """Return the host's own log folders, as far as they exist."""
        return [path for path in self._format.usual_places(context) if path.is_dir()]

    def find_history(self, path: Path) -> list[Path]:
        """Return every log below a folder, or a session's log together with its subagents'."""
        if path.is_dir():
            return sorted(files_below(path, self._format.patterns))
        related = *self._format.related(path, path.stem), *self._format.searched(path.resolve())
        return [path, *sorted(related)]

    def read_history(self, path: Path, baseline_of: BaselineLookup) -> Iterator[LogChunk]:
        """Yield a whole log, a few hundred items at a time."""
        reader, reported = LogReader(self._format, path, decode=_bulk_parser()), 0
        log, has_items = reader.log, False
        items: list[Logged] = []
        for offset, item in reader.read(finished=True):
            has_items = True
            if item.output is not None:  # It may be large, and only the breaker needs it.
                item = item._replace(output=None)
            # Hooks count a watched session's calls, since some have no id and some were refused.
            # They alone also know whether the usage that a tool reports was already counted.
            baseline = baseline_of(item.session) if item.tool else None
            if baseline is None:
                items.append(item if item.response or item.session else _by_key_alone(item))
            elif not _was_watched(baseline, log.plain, offset, item):
                items.append(_by_key_alone(item) if baseline.predates(item) else item)
            if len(items) >= _CHUNK_ITEMS:
                # An offset in an archive's content says nothing of how much of the file is read.
                reached = offset if log.stored == log.plain else 0
                yield LogChunk(items, reached - reported)
                items, reported = [], reached
        is_foreign = reader.damaged and not has_items and _is_foreign(log)
        damaged = [] if is_foreign else list(reader.damaged)
        yield LogChunk(items, os.stat(log.stored).st_size - reported, damaged, reader.unmetered())

    def first_responses(self, path: Path, since: str) -> Iterable[Logged]:
        """Read a log only as far as its first response that is no copy."""
        items = (item for _, item in LogReader(self._format, path).read(finished=True))
        return list(islice((item for item in items if item.response and not item.copied), 1))


class _LiveReading:
    """Reads the logs of one session once, for as long as a hook can spare."""

    def __init__(
        self, log_format: LogFormat, baseline: Baseline, cursor: Cursor, context: Context
    ) -> None:
        self._format, self._baseline, self._context = log_format, baseline, context
        self._known_logs: list[str] = cursor.get("logs", [])
        self._bookmarks = dict(cursor.get("bookmarks", {}))
        self._items: list[Logged] = []
        self._waiting_calls: dict[str, str] = {}
        self._complete = True
        self._allowance = context.with_deadline(_READ_SECONDS)

    def read(self, call: HookCall) -> Reading:
        """Return what is new in the logs that this hook, or an earlier one, has named."""
        named = list(dict.fromkeys([*self._known_logs, *call.logs]))
        for path in _with_related(self._format, named, call.session):
            reader = LogReader(self._format, path, self._bookmarks.get(str(path)))
            if reader.tail.has_news():
                self._read_log(reader)
            self._waiting_calls |= reader.waiting_calls()
        if call.logs:
            reports_usage = not call.awaits_log or os.path.exists(call.logs[0])
        else:
            reports_usage = not call.gates_tool
        return Reading(
            self._items,
            {"logs": named, "bookmarks": self._bookmarks},
            complete=self._complete,
            reports_usage=reports_usage,
            waiting_calls=self._waiting_calls,
        )

    def _read_log(self, reader: LogReader) -> None:
        path, tail = reader.log.plain, reader.tail
        earlier_bytes = _earlier_bytes(self._baseline, path)
        tail.was_rewritten |= reader.log.size() < earlier_bytes
        if not tail.was_rewritten:
            reader.skip_to(earlier_bytes)
        for offset, item in reader.read(pause=lambda: self._must_pause(path)):
            if self._is_new(item, offset >= earlier_bytes, by_time=tail.was_rewritten):
                self._items.append(item)
        self._bookmarks[str(path)] = reader.bookmark()
        self._note_damage(reader, since=0 if tail.was_rewritten else earlier_bytes)

    def _is_new(self, item: Logged, is_past_baseline: bool, *, by_time: bool) -> bool:
        """Return whether an item was spent after Forge first saw its session.

        The rows of a log that has been rewritten may have moved either way, so their times decide.
        """
        if self._baseline.predates(item):
            return False
        spent_at = clock.restamp(item.timestamp) if by_time else None
        has_history = bool(self._baseline.log_sizes)
        return (
            spent_at > self._baseline.started_at if spent_at and has_history else is_past_baseline
        )

    def _note_damage(self, reader: LogReader, since: int) -> None:
        """Tell the person of the damaged lines from an offset on. Earlier ones cost nothing."""
        damaged = [(line, offset) for line, offset in reader.damaged.items() if offset >= since]
        if damaged:
            line, offset = damaged[0]
            place = f"byte {offset}" if reader.has_gap else f"line {line}"
            self._context.note(
                f"{reader.log.stored} has {counted(len(damaged), 'damaged line')}, from {place}. "
                "Any spend there is not counted"
            )

    def _must_pause(self, path: Path) -> bool:
        if not self._allowance.out_of_time() and len(self._items) < _MAX_ITEMS:
            return False
        self._complete = False
        self._context.note(f"{path} is long, so the next hook will read the rest")
        return True


def _with_related(log_format: LogFormat, names: Iterable[str], session: str) -> list[Path]:
    """Return the named logs and their related ones, each by the path that it has uncompressed."""
    named = [LogFile.at(Path(name), log_format.compression).plain for name in names]
    related = [path for log in named for path in log_format.related(log, session)]
    return list(dict.fromkeys([*named, *related]))


def _was_watched(baseline: Baseline, log: Path, offset: int, call: Logged) -> bool:
    """Return whether a call was made after hooks first saw its session.

    The log may have been cut short since then, so a late time is as good as a late place.
    """
    if baseline.predates(call):
        return False
    is_late = (clock.restamp(call.timestamp) or "") > baseline.started_at
    return is_late or offset >= _earlier_bytes(baseline, log)


def _by_key_alone(call: Logged) -> Logged:
    """Mark a call that a hook may have counted in another session, and so at another time."""
    return call._replace(shares_key=False)


@lru_cache(maxsize=64)
def _earlier_bytes(baseline: Baseline, log: Path) -> int:
    """Return the size that a log had when Forge first saw its session."""
    sizes = dict(word.partition(":")[::2] for word in baseline.log_sizes.split())
    size = sizes.get(checksum(log.name), "")
    return int(size) if size.isdecimal() and log.suffix != ".json" else 0


def _is_foreign(log: LogFile) -> bool:
    """Return whether a file begins with sound JSON of a kind with which no host begins a log."""
    with suppress(EOFError, ValueError, RecursionError), log.opener(log.stored) as file:
        first = parse_json(file.readline(MAX_LINE_BYTES))
        return not (isinstance(first, dict) and first.keys() & {"type", "sessionId"})
    return False


def files_below(folder: Path, patterns: Iterable[str]) -> Iterator[Path]:
    """Yield the files that have one of some names. It follows links, as hosts do."""

    def refuse_unreadable(error: OSError) -> None:
        raise error

    top = Path(os.path.realpath(folder))
    # A link back up would lead round in a circle, and to files that nobody has asked for.
    visited = {str(each) for each in (top, *top.parents)}
    for parent, folders, names in os.walk(folder, onerror=refuse_unreadable, followlinks=True):
        real_parent, wanted = os.path.realpath(parent), []
        for name in sorted(folders):
            path = os.path.join(real_parent, name)
            real = os.path.realpath(path) if os.path.islink(path) else path
            if name != ".forge" and real not in visited:
                visited.add(real)
                wanted.append(name)
        folders[:] = wanted
        for name in names:
            # macOS leaves a `._` file beside each one that it copies to another kind of disk.
            if any(fnmatch(name, each) for each in patterns) and not name.startswith("._"):
                yield Path(parent, name)


def _bulk_parser() -> Callable[[bytes], Any]:
    """Return a faster `parse_json`. Loading msgspec takes 12 ms, which only bulk work wins back."""
    import msgspec

    decode = msgspec.json.Decoder().decode

    def parse(line: bytes) -> Any:
        try:
            return decode(line)
        except ValueError:  # `parse_json` also takes a line that is not strictly valid.
            return parse_json(line)

    return parse
