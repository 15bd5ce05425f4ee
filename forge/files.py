"""Locking, bounded reading and atomic replacement of files."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from forge.core.errors import StoreError

BINARY = getattr(os, "O_BINARY", 0)


@contextmanager
def locked(path: Path, timeout_seconds: float) -> Iterator[None]:
    """Exclude other processes and threads. The system frees the lock if its holder dies."""
    from filelock import FileLock, Timeout

    lock = FileLock(path)
    try:
        lock.acquire(timeout=max(timeout_seconds, 0), poll_interval=0.003)
    except Timeout:
        raise StoreError(
            f"timed out waiting for {path}, which another Forge process holds. "
            "Try again, or end that process if it hangs"
        ) from None
    try:
        yield
    finally:
        lock.release()


def read_bytes(path: Path, limit_bytes: int) -> bytes | None:
    """A file's content; None if there is no such file."""
    try:
        with open(path, "rb", buffering=0) as file:
            if os.fstat(file.fileno()).st_size > limit_bytes:
                reason = f"larger than the limit of {limit_bytes // 1024} KB"
                raise OSError(errno.EFBIG, reason, str(path))
            return file.read(limit_bytes)
    except (FileNotFoundError, NotADirectoryError):
        if os.path.islink(path):
            raise OSError(errno.ENOENT, "a link to a file that is missing", str(path)) from None
        return None


def replace(path: Path, content: bytes, *, sync: bool = True) -> None:
    """Readers see the old content or the new, never a part."""
    temporary = f"{path}.{os.urandom(4).hex()}.tmp"
    try:
        with open(temporary, "xb") as file:
            file.write(content)
            if sync:
                file.flush()
                os.fsync(file.fileno())
        os.replace(temporary, path)
    except BaseException:
        with suppress(OSError):
            os.unlink(temporary)
        raise


def replace_users_file(path: Path, text: str) -> None:
    """Replace a file that a person owns, following its link and keeping its permissions."""
    path = Path(os.path.realpath(path))
    path.parent.mkdir(parents=True, exist_ok=True)
    mode = path.stat().st_mode if path.exists() else None
    replace(path, text.encode())
    if mode is not None:
        path.chmod(mode)


def sync_folder(folder: Path) -> None:
    """Make a new file's name as durable as its content."""
    if os.name == "posix":
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
