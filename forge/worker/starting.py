"""Starts a worker. Whoever takes an address's lock starts one, and passes the lock on to it."""

import os
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO

from forge.worker.address import PACKAGE, Address, lasting_variables

IDLE_SECONDS = 600
#: After a worker has failed to start, hooks wait this long before they start another.
_RETRY_SECONDS = 300
_LOCALE = (b"LANG", b"LC_ALL", b"LC_CTYPE", b"PYTHONUTF8", b"PYTHONCOERCECLOCALE")


def start_if_missing(address: Address) -> bool:
    """Start a worker if that is possible, and return whether another process is ahead in that."""
    with suppress(OSError):
        return not recent_failure(address) and not start(address, IDLE_SECONDS)
    return False


def start(address: Address, idle_seconds: float) -> bool:
    """Start a worker without waiting for it. Return False if one is running or starting."""
    os.makedirs(address.folder, mode=0o700, exist_ok=True)
    status = os.stat(address.folder)
    if status.st_uid != os.geteuid() or status.st_mode & 0o077:
        raise PermissionError(0, "the folder must be yours alone (mode 700)", address.folder)
    with free_lock(address) as lock:
        if lock:
            lock.truncate(0)
            locale = {name: value for name, value in os.environb.items() if name in _LOCALE}
            # The folder is on the command line so that `ps` shows whose worker this is.
            arguments = ["--serve", str(idle_seconds), address.folder]
            # It gets no pipe of the caller's, and no secret that it does not need. Its stdin
            # holds the lock, and its stderr leaves the reason for a failure in the lock's file.
            subprocess.Popen(
                [sys.executable, "-SP", f"{PACKAGE}/launch.py", *arguments],
                stdin=lock,
                stdout=subprocess.DEVNULL,
                stderr=lock,
                env=lasting_variables() | locale,
                start_new_session=True,
            )
        return lock is not None


@contextmanager
def free_lock(address: Address) -> Iterator[BinaryIO | None]:
    """Take an address's lock and yield its file, or yield None if a worker holds it."""
    import fcntl  # Windows lacks it, and `forge worker status` must answer there too.

    with open(address.lock_path, "ab", buffering=0) as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            # A worker deletes its file as it ends, which may have been just now.
            is_free = os.path.samestat(os.fstat(lock.fileno()), os.stat(address.lock_path))
        except (BlockingIOError, FileNotFoundError):
            is_free = False
        yield lock if is_free else None


def recent_failure(address: Address) -> str | None:
    """Return the last words of a worker that has lately failed to start."""
    with suppress(OSError), open(address.lock_path, errors="replace") as file:
        if time.time() - os.fstat(file.fileno()).st_mtime < _RETRY_SECONDS:
            return file.read().strip().rpartition("\n")[2] or None
    return None
