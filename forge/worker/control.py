"""Finds, starts and stops the workers of this user."""

import os
import signal
import time
from contextlib import closing, suppress
from typing import NamedTuple

from forge.core.errors import InputError, StoreError
from forge.worker import address, processes, starting
from forge.worker.address import Address

_WAIT_SECONDS = 20
_POLL_SECONDS = 0.02
_SANDBOXED = "this process is in a sandbox, or may gain no privileges"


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
    give_up_at = time.monotonic() + _WAIT_SECONDS
    while not (pid := _listener(place, must_answer=True)):
        starting.start(place, idle_seconds)
        time.sleep(_POLL_SECONDS)
        failure = None if _is_held(place) else starting.recent_failure(place)
        if failure or time.monotonic() > give_up_at:
            cause = failure or "it did not answer in time"
            raise StoreError(f"the worker did not start: {cause}. Hooks work without it")
    return pid


def stop() -> list[int]:
    """Stop all this user's workers once they have finished their calls, and return their ids."""
    stopped = [pid for place in _addresses() if (pid := _await_listener(place))]
    for pid in stopped:
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGTERM)
            os.kill(pid, signal.SIGCONT)
    give_up_at = time.monotonic() + _WAIT_SECONDS
    for pid in stopped:
        while processes.is_alive(pid):
            if time.monotonic() > give_up_at:
                processes.kill(pid)
                break
            time.sleep(_POLL_SECONDS)
    remove_leftovers()
    return stopped


def remove_leftovers() -> None:
    """Delete the files of workers that were killed."""
    for place in _addresses():
        with suppress(OSError), starting.free_lock(place) as lock:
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
        return processes.peer_of(connection)
    return None


def _await_listener(place: Address) -> int | None:
    """Return a worker's process id, also if it is still starting."""
    give_up_at = time.monotonic() + _WAIT_SECONDS
    while not (connection := place.connect()):
        if not _is_held(place) or time.monotonic() > give_up_at:
            return None
        time.sleep(_POLL_SECONDS)
    with closing(connection):
        return processes.peer_of(connection)


def _is_held(place: Address) -> bool:
    with suppress(OSError), starting.free_lock(place) as lock:
        return not lock
    return False
