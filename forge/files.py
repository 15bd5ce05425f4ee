"""Locks files, reads them within a limit, and replaces them atomically."""

import errno
import os
import stat
import sys
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from forge.core import system
from forge.core.errors import StoreError
from forge.timeouts import wait_until

#: A waiter tries less and less often, so that many of them do not starve the holder.
_FIRST_POLL_SECONDS, _LAST_POLL_SECONDS = 0.001, 0.02
_CHECKSUM_BYTES = 1024
#: How long to wait on Windows for a reader, such as a virus scanner, to close a file.
_READER_SECONDS = 0.2

# The system calls are made directly, because importing filelock adds a fifth to every write.
if sys.platform == "win32":
    import msvcrt

    def _set_lock(descriptor: int, *, held: bool) -> None:
        msvcrt.locking(descriptor, msvcrt.LK_NBLCK if held else msvcrt.LK_UNLCK, 1)

else:

    def _set_lock(descriptor: int, *, held: bool) -> None:
        import fcntl

        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB if held else fcntl.LOCK_UN)


@contextmanager
def locked(path: Path, timeout_seconds: float) -> Iterator[None]:
    """Keep other processes and threads out. The system frees the lock if its holder dies."""
    deadline, pause = time.monotonic() + timeout_seconds, _FIRST_POLL_SECONDS
    with open(path, "ab", buffering=0, opener=open_like_folder) as file:
        while not _try_lock(file.fileno()):
            if time.monotonic() >= deadline:
                raise StoreError(
                    f"timed out waiting for {path}, which another Forge process holds. "
                    "Try again, or end that process if it hangs"
                )
            time.sleep(pause)
            pause = min(pause * 1.2, _LAST_POLL_SECONDS)
        try:
            yield
        finally:
            _set_lock(file.fileno(), held=False)  # Closing is not enough if a fork shares it.


def _try_lock(descriptor: int) -> bool:
    try:
        _set_lock(descriptor, held=True)
    except (BlockingIOError, PermissionError):
        return False
    return True


def read_bytes(path: Path, limit_bytes: int) -> bytes | None:
    """Return a file's content, or None if there is no such file."""
    try:
        with open(path, "rb", buffering=0, opener=_open_without_waiting) as file:
            status = os.fstat(file.fileno())
            if not stat.S_ISREG(status.st_mode):
                raise OSError(errno.EINVAL, "not an ordinary file", str(path))
            if status.st_size > limit_bytes:
                reason = f"larger than the limit of {limit_bytes // 1024} KB"
                raise OSError(errno.EFBIG, reason, str(path))
            return file.read(status.st_size + 4096)
    except (FileNotFoundError, NotADirectoryError):
        if is_out_of_reach(path):
            raise OSError(errno.ENOENT, "a link to a file that is missing", str(path)) from None
        return None


def _open_without_waiting(name: str, flags: int) -> int:
    return os.open(name, flags | getattr(os, "O_NONBLOCK", 0))  # A pipe would wait for a writer.


def is_out_of_reach(path: Path) -> bool:
    """Return whether a file may be there, behind a dangling link or a folder that is closed."""
    name = str(path)
    while not os.path.lexists(name) and name != os.path.dirname(name):
        name = os.path.dirname(name)
    needed = os.X_OK if os.path.isdir(name) else os.F_OK
    return os.path.lexists(name) and not os.access(name, needed)


def open_like_folder(name: str, flags: int) -> int:
    """Open a file. A new one is closed to other users if its folder is."""
    return os.open(name, flags, _mode_inside(name) & 0o666)


def create(path: Path) -> None:
    """Create an empty file if there is none. It is closed to other users if its folder is."""
    open(path, "ab", opener=open_like_folder).close()


def make_folder(path: Path) -> None:
    """Create a folder and its parents. Each is closed to other users if its own parent is."""
    if not os.path.isdir(path):
        if path != path.parent:
            make_folder(path.parent)
        path.mkdir(_mode_inside(path), exist_ok=True)


def _mode_inside(path: Path | str) -> int:
    return 0o777 if os.stat(os.path.dirname(path) or ".").st_mode & 0o077 else 0o700


def make_private(folder: Path) -> None:
    """Create a folder, or close one to other users together with all that is in it."""
    if not os.path.isdir(folder):
        os.makedirs(folder, mode=0o700, exist_ok=True)
    if os.name == "posix" and os.stat(folder).st_mode & 0o077:
        # The folder itself comes last, so that a crash leaves the job to do.
        for path in (*(each for each in folder.rglob("*") if not each.is_symlink()), folder):
            with suppress(OSError):  # It may be someone else's, or have gone just now.
                path.chmod(path.stat().st_mode & 0o700)


def replace(path: Path, content: bytes, *, sync: bool = True, mode: int | None = None) -> None:
    """Replace a file so that readers see the old content or the new, and never a part.

    With a `mode`, the new file has those permissions, and at no moment wider ones.
    """
    temporary = f"{path}.{os.urandom(4).hex()}.tmp"

    def opener(name: str, flags: int) -> int:
        return open_like_folder(name, flags) if mode is None else os.open(name, flags, mode)

    try:
        with open(temporary, "xb", buffering=0, opener=opener) as file:
            if mode is not None:
                os.chmod(temporary, mode)  # The umask may have taken some permissions away.
            write_all(file, content)
            if sync:
                os.fsync(file.fileno())
        move_over(temporary, path)
    except BaseException:
        with suppress(OSError):
            os.unlink(temporary)
        raise


def move_over(source: str, target: Path) -> None:
    """Put a file in another's place. Windows refuses that while anyone has the other open."""

    def has_moved() -> bool:
        with suppress(*[PermissionError] * system.IS_WINDOWS):
            os.replace(source, target)
            return True
        return False

    if not wait_until(has_moved, _READER_SECONDS):
        with open(target, "r+b") as file:  # Most readers still let others write.
            file.write(Path(source).read_bytes())
            file.truncate()
        os.unlink(source)


def sqlite_address(path: Path) -> str:
    """Return a database's URI. SQLite takes the server of a Windows share as part of the path."""
    return f"file://{path.as_uri()[5:]}" if path.drive.startswith("\\\\") else path.as_uri()


def checksum_before(file: BinaryIO, offset: int) -> int:
    """Return a checksum of the bytes before `offset`, to tell if a file was replaced."""
    start = file.seek(max(0, offset - _CHECKSUM_BYTES))
    return zlib.crc32(file.read(offset - start))


def write_all(file: BinaryIO, content: bytes) -> None:
    """Write all of `content`. An unbuffered write may be short when the disk fills."""
    while content:
        content = content[file.write(content) :]


def replace_users_file(path: Path, text: str) -> None:
    """Replace a file that a person owns, following its link and keeping its permissions."""
    path = Path(os.path.realpath(path))
    make_folder(path.parent)
    mode = path.stat().st_mode & 0o7777 if path.exists() else None
    replace(path, text.encode(), mode=mode)


def sync_folder(folder: Path) -> None:
    """Sync a folder, so that a new file's name is as durable as its content."""
    if os.name == "posix":
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def file_version(path: os.PathLike[str] | str) -> tuple[int, ...]:
    """Return numbers that change whenever a file is written, or none if it does not exist."""
    try:
        found = os.stat(path)
    except OSError:
        return ()
    return found.st_ino, found.st_size, found.st_mtime_ns
