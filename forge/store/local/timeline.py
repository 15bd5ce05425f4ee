"""The append-only monthly files of events. A line exists once its newline does."""

import os
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from io import BufferedReader, FileIO
from pathlib import Path
from typing import BinaryIO, NamedTuple

from forge import files
from forge.core.names import path_of
from forge.timeline.reading import parse_event

MAX_LINE_BYTES = 1024 * 1024
CLOSED_LIST = ".closed"
FILE_NAME = re.compile(r"\d{4}-\d\d\.jsonl")
_BLOCK_BYTES = 8192
_READ_BYTES = 64 * 1024


class Position(NamedTuple):
    """How far one timeline file has been read. The index stores the values in this order."""

    offset: int = 0
    lines: int = 0
    #: A checksum of the bytes just before `offset`, which tells when the file was replaced.
    checksum: int = 0
    #: Where each of its first damaged lines starts, and that line's number.
    damage: Sequence[Sequence[int]] = ()


class Timeline:
    """Reads and appends to the files in `timeline/`."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def path(self, name: str) -> Path:
        """Return where one of the monthly files is."""
        return path_of(self.folder, name)

    def open(self, name: str, mode: str = "rb") -> FileIO:
        """Open one of the monthly files. Only `begin_file` creates one."""
        path = str(self.path(name))
        return FileIO(path, mode, opener=lambda _, flags: os.open(path, flags & ~os.O_CREAT))

    def names(self) -> list[str]:
        """Return the names of the monthly files, oldest first."""
        try:
            return sorted(filter(FILE_NAME.fullmatch, os.listdir(self.folder)))
        except (FileNotFoundError, NotADirectoryError):
            return []

    def closed(self) -> set[str]:
        """Return the files that a later one has followed, whether or not they still exist."""
        listed = files.read_bytes(self.folder / CLOSED_LIST, MAX_LINE_BYTES) or b""
        return set(FILE_NAME.findall(listed.decode(errors="replace")))

    def note_closed(self, names: Collection[str]) -> None:
        """Add files to those that are closed, so that it shows when one of them is deleted."""
        with suppress(OSError):  # A write must not fail for the sake of a later import.
            if not (known := self.closed()).issuperset(names):
                content = "".join(f"{name}\n" for name in sorted({*known, *names}))
                files.replace(self.folder / CLOSED_LIST, content.encode())

    def lines(self, name: str, offset: int = 0) -> Iterator[bytes]:
        """Yield whole lines from `offset` on. One that is too long comes in pieces."""
        with BufferedReader(self.open(name), _READ_BYTES) as file:
            # Fixed first: a writer may cut off and replace whatever follows the last newline.
            remaining = _end_of_last_line(file) - offset
            file.seek(offset)
            while remaining > 0 and (line := file.readline(MAX_LINE_BYTES)):
                remaining -= len(line)
                yield line

    def position(
        self, name: str, offset: int, lines: int, damage: Sequence[Sequence[int]]
    ) -> Position:
        """Return the position of a reader that has come as far as `offset`."""
        with self.open(name) as file:
            return Position(offset, lines, files.checksum_before(file, offset), damage)

    def unread(self, positions: Mapping[str, Position], names: Sequence[str]) -> list[str] | None:
        """Return the files with lines past `positions`, or None if what was read has changed."""
        last_read, unread = max(positions, default=""), []
        for name in names:
            offset, _, checksum, damage = positions.get(name, Position())
            with self.open(name) as file:
                end = _end_of_last_line(file)
                if end < offset or files.checksum_before(file, offset) != checksum:
                    return None
            if any(parse_event(next(self.lines(name, start), b"")) for start, _ in damage):
                return None  # A damaged line has been repaired in place.
            if end > offset:
                if name < last_read:
                    return None
                unread.append(name)
        return unread

    def current_name(self, timestamp: str, names: Sequence[str]) -> str:
        """Return the file to append to. A clock that went back must not reopen an old one."""
        return max([f"{timestamp[:7]}.jsonl", *names])

    def size(self, name: str) -> int:
        """Return how many bytes of a file are whole lines."""
        with self.open(name) as file:
            return _end_of_last_line(file)

    def begin_file(self, name: str, names: Sequence[str]) -> None:
        """Close the newest of the files `names`, and create an empty one after it."""
        files.make_folder(self.folder)
        for previous in names[-1:]:
            with self.open(previous, "r+b") as file:
                _cut_unfinished_line(file)
        files.create(self.path(name))

    def append(self, name: str, lines: Sequence[str], *, sync: bool) -> int:
        """Add all of `lines` or none, and return the file's new size. The caller holds the lock."""
        content = "\n".join([*lines, ""]).encode()
        with self.open(name, "a+b") as file:
            start = _cut_unfinished_line(file)
            try:
                files.write_all(file, content)
                if sync:
                    os.fsync(file.fileno())
                    if start == 0:
                        files.sync_folder(self.folder)
                        files.sync_folder(self.folder.parent)
            except OSError as error:
                with suppress(OSError):
                    file.truncate(start)
                error.filename = error.filename or file.name
                raise
        return start + len(content)

    def sync(self, name: str) -> None:
        """Sync the lines that a writer left behind when it died."""
        with self.open(name, "ab") as file:
            os.fsync(file.fileno())


def _cut_unfinished_line(file: BinaryIO) -> int:
    end = _end_of_last_line(file)
    if end < file.seek(0, os.SEEK_END):
        file.truncate(end)
    return end


def _end_of_last_line(file: BinaryIO) -> int:
    end = file.seek(0, os.SEEK_END)
    while end > 0:
        start = file.seek(max(0, end - _BLOCK_BYTES))
        newline = file.read(end - start).rfind(b"\n")
        if newline >= 0:
            return start + newline + 1
        end = start
    return 0
