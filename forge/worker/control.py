"""Finds, starts and stops the workers of this user.

Whoever takes an address's lock starts a worker, and passes the lock on to it.
"""

import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from typing import BinaryIO, NamedTuple

from forge.core.errors import InputError, StoreError
from forge.timeouts import WORKER_CONTROL_SECONDS, wait_until
from forge.worker import address
from forge.worker.address import Address

_SANDBOXED = "this process is in a sandbox, or may gain no privileges"
IDLE_SECONDS = 600
#: After a worker has failed to start, hooks wait this long before they start another.
_RETRY_SECONDS = 300
_LOCALE = (b"LANG", b"LC_ALL", b"LC_CTYPE", b"PYTHONUTF8", b"PYTHONCOERCECLOCALE")


class Worker(NamedTuple):
    """A worker that listens."""

    pid: int
    socket: str
    #: Whether it is the one that a hook started from here would use.
    serves_here: bool


def why_off() -> str | None:
    """Return why calls from this process use no worker, if they do not."""
    return address.why_off() or (None if address.own_confinement() else _SANDBOXED)


def running() -> list[Worker]:
    """Return this user's workers, whichever installation they belong to."""
    rights = address.own_confinement()
    own = address.address_for(rights).socket_path if rights else None
    pids = {place.socket_path: _listener(place) for place in _addresses()}
    return [Worker(pid, path, path == own) for path, pid in pids.items() if pid]


def start(idle_seconds: float) -> int:
    """Start this installation's worker unless it is running, and return its process id."""
    if reason := why_off():
        raise InputError(f"no worker was started, because {reason}")
    place = address.address_for(address.own_confinement() or "")

    def pid_or_failure() -> int | str | None:
        if pid := _listener(place, must_answer=True):
            return pid
        spawn(place, idle_seconds)
        time.sleep(0.02)  # A failure is read after the pause, because the next try erases it.
        return None if _is_held(place) else _recent_failure(place)

    outcome = wait_until(pid_or_failure, WORKER_CONTROL_SECONDS, pause=0)
    if isinstance(outcome, int):
        return outcome
    cause = outcome or "it did not answer in time"
    raise StoreError(f"the worker did not start: {cause}. Hooks work without it")


def stop() -> list[int]:
    """Stop all this user's workers once they have finished their calls, and return their ids."""
    stopped = [pid for place in _addresses() if (pid := _await_listener(place))]
    for pid in stopped:
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGTERM)
            os.kill(pid, signal.SIGCONT)
    wait_until(lambda: not any(map(address.is_alive, stopped)), WORKER_CONTROL_SECONDS)
    for pid in filter(address.is_alive, stopped):
        address.kill(pid)
    remove_leftovers()
    return stopped


def remove_leftovers() -> None:
    """Delete the files of workers that were killed."""
    for place in _addresses():
        with suppress(OSError), _free_lock(place) as lock:
            if lock:
                remove_files(place)


def remove_files(place: Address) -> None:
    """Delete a worker's socket and its lock. The caller holds that lock."""
    for path in (place.socket_path, place.lock_path):
        with suppress(OSError):
            os.unlink(path)


def _addresses() -> list[Address]:
    folder, names = address.workers_folder(), []
    with suppress(OSError):
        names = sorted(os.listdir(folder))
    return [Address(folder, name.removesuffix(".lock")) for name in names if name.endswith(".lock")]


def _listener(place: Address, *, must_answer: bool = False) -> int | None:
    connection = place.connect()
    if not connection:
        return None
    with closing(connection), suppress(OSError):
        if must_answer:  # One that is out of date ends instead.
            connection.settimeout(1)
            if not connection.recv(1):
                return None
        return address.peer_of(connection)
    return None


def _await_listener(place: Address) -> int | None:
    """Return a worker's process id, also if it is still starting."""
    connection = wait_until(lambda: place.connect() or not _is_held(place), WORKER_CONTROL_SECONDS)
    if isinstance(connection, bool):
        return None
    with closing(connection):
        return address.peer_of(connection)


def _is_held(place: Address) -> bool:
    with suppress(OSError), _free_lock(place) as lock:
        return not lock
    return False


def start_if_missing(place: Address) -> bool:
    """Start a worker if that is possible, and return whether another process is ahead in that."""
    with suppress(OSError):
        return not _recent_failure(place) and not spawn(place, IDLE_SECONDS)
    return False


def spawn(place: Address, idle_seconds: float) -> bool:
    """Start a worker without waiting for it. Return False if one is running or starting."""
    os.makedirs(place.folder, mode=0o700, exist_ok=True)
    status = os.stat(place.folder)
    if status.st_uid != os.geteuid() or status.st_mode & 0o077:
        raise PermissionError(0, "the folder must be yours alone (mode 700)", place.folder)
    with _free_lock(place) as lock:
        if lock:
            lock.truncate(0)
            locale = {name: value for name, value in os.environb.items() if name in _LOCALE}
            # The folder is on the command line so that `ps` shows whose worker this is.
            arguments = ["--serve", str(idle_seconds), place.folder]
            # It gets no pipe of the caller's, and no secret that it does not need. Its stdin
            # holds the lock, and its stderr leaves the reason for a failure in the lock's file.
            subprocess.Popen(
                [sys.executable, "-SP", f"{address.PACKAGE}/launch.py", *arguments],
                stdin=lock,
                stdout=subprocess.DEVNULL,
                stderr=lock,
                env=address.lasting_variables() | locale,
                start_new_session=True,
            )
        return lock is not None


@contextmanager
def _free_lock(place: Address) -> Iterator[BinaryIO | None]:
    """Take an address's lock and yield its file, or yield None if a worker holds it."""
    import fcntl  # Windows lacks it, and `forge worker status` must answer there too.

    with open(place.lock_path, "ab", buffering=0) as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            # A worker deletes its file as it ends, which may have been just now.
            is_free = os.path.samestat(os.fstat(lock.fileno()), os.stat(place.lock_path))
        except (BlockingIOError, FileNotFoundError):
            is_free = False
        yield lock if is_free else None


def _recent_failure(place: Address) -> str | None:
    """Return the last words of a worker that has lately failed to start."""
    with suppress(OSError), open(place.lock_path, errors="replace") as file:
        if time.time() - os.fstat(file.fileno()).st_mtime < _RETRY_SECONDS:
            return file.read().strip().rpartition("\n")[2] or None
    return None
