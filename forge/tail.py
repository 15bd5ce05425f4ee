"""Reads the lines that a growing file has gained, and notices when the file has been replaced."""

import os
import zlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple

#: Opens a file's content. Reading may raise EOFError, as it does in an archive that is cut short.
Opener = Callable[[Path], AbstractContextManager[BinaryIO]]

#: This many bytes before the offset must be the same, or the file counts as replaced.
_CHECKED_BYTES = 1024
#: Many lines are longer than the default buffer.
_BUFFER_BYTES = 64 * 1024


class Bookmark(NamedTuple):
    """Says how far a file has been read. It can be stored as JSON."""

    offset: int = 0
    lines: int = 0
    checksum: int = 0
    #: The version of the file that was last read to its end.
    version: str = ""
    #: Whether the file has ever been cut short or replaced since it was first read.
    was_rewritten: bool = False


def open_plain(path: Path) -> BinaryIO:
    """Open a file that is not compressed."""
    return open(path, "rb", buffering=_BUFFER_BYTES)


class Tail:
    """Keeps a place in one file. A reader may stop after any line, and carry on from there."""

    def __init__(
        self, path: Path, bookmark: Bookmark | None = None, opener: Opener = open_plain
    ) -> None:
        self.path, self._open = path, opener
        self.offset, self._lines, self._checksum, self._version, self.was_rewritten = (
            bookmark or Bookmark()
        )
        #: The bytes just before the offset, once the file has been opened.
        self._behind: bytes | None = None
        #: The number of the line at which the content broke off, if it did.
        self.broken_line: int | None = None

    def bookmark(self) -> Bookmark:
        """Return the place from which the next reading should start."""
        checksum = self._checksum if self._behind is None else zlib.crc32(self._behind)
        return Bookmark(self.offset, self._lines, checksum, self._version, self.was_rewritten)

    def has_news(self) -> bool:
        """Return whether the file may hold lines that have not been read. It is not opened."""
        with suppress(FileNotFoundError, NotADirectoryError):
            return version_of(self.path) not in ("", self._version)
        return False

    def skip_to(self, offset: int) -> None:
        """Go on from an offset. The lines before it are then left out of the line numbers."""
        with self._open(self.path) as file:
            self.offset, self._behind = offset, _bytes_before(file, offset)

    def read(
        self, max_line_bytes: int, *, finished: bool = False, as_one: bool = False
    ) -> Iterator[tuple[int, int, bytes]]:
        """Yield each new line's offset, number and bytes. A replaced file is read from its start.

        A line that is too long comes in pieces. A last line with no end is left for next time,
        unless the file is `finished`. `as_one` yields a file that is rewritten whole as one line.
        """
        version, self._version = version_of(self.path), ""
        if not version:  # A pipe or a device has no size either, and reading it might never end.
            return
        try:
            with self._open(self.path) as file:
                behind = self._resume(file, restart=as_one)
                next_line = file.read if as_one else file.readline
                while line := next_line(max_line_bytes):
                    is_whole = line.endswith(b"\n")
                    if not (is_whole or finished or as_one or len(line) == max_line_bytes):
                        break
                    start, number = self.offset, self._lines + 1
                    self.offset, self._lines = start + len(line), self._lines + is_whole
                    self._behind = behind = (behind + line[-_CHECKED_BYTES:])[-_CHECKED_BYTES:]
                    yield start, number, line
        except EOFError:
            self.broken_line = self._lines + 1
        self._version = version

    def _resume(self, file: BinaryIO, *, restart: bool) -> bytes:
        """Move to the bookmark, or to the start of a replaced file. Return the bytes before."""
        behind = _bytes_before(file, self.offset)
        if restart or zlib.crc32(behind) != self.bookmark().checksum:
            self.was_rewritten |= self.offset > 0
            self.offset, self._lines, behind = 0, 0, b""
        file.seek(self.offset)
        self._behind = behind
        return behind


def version_of(path: Path) -> str:
    """Return text that changes whenever a file does, or none if it is empty."""
    status = os.stat(path)
    return f"{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}" if status.st_size else ""


def _bytes_before(file: BinaryIO, offset: int) -> bytes:
    start = file.seek(max(0, offset - _CHECKED_BYTES))
    return file.read(offset - start)
