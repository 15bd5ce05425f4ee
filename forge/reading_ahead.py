"""Lets a second processor read a long input, while this one stores what has been read."""

import gc
import os
import pickle
import signal
import traceback
from collections.abc import Iterator
from contextlib import suppress
from typing import BinaryIO, NamedTuple, NoReturn, TypeVar

from forge.core.errors import StoreError

_Item = TypeVar("_Item")


class _End(NamedTuple):
    error: Exception | None = None
    #: The error's traceback, which does not survive pickling.
    trace: str = ""


def read_ahead(items: Iterator[_Item]) -> Iterator[_Item]:
    """Yield a generator's items, running it in a forked process where that is safe.

    So the generator must only read, and must put all that it finds out into its items.
    """
    if not _may_fork():
        yield from items
        return
    near, far = os.pipe()
    with open(near, "rb") as source:
        with open(far, "wb") as sink:
            child = _fork()
            if child == 0:
                source.close()
                _send(items, sink)
        try:
            yield from items if child is None else _receive(source)
        finally:
            source.close()  # This ends a child that has more to send.
            if child:
                with suppress(ChildProcessError):  # The caller may ignore SIGCHLD.
                    os.waitpid(child, 0)


def _may_fork() -> bool:
    """Forking is safe on Linux in a process with one thread, and helps with two processors."""
    with suppress(OSError, AttributeError):
        return len(os.sched_getaffinity(0)) > 1 and len(os.listdir("/proc/self/task")) == 1
    return False


def _fork() -> int | None:
    with suppress(OSError):  # The system may have no room for another process.
        return os.fork()
    return None


def _send(items: Iterator[object], sink: BinaryIO) -> NoReturn:
    try:
        # The caller's signal handlers, and the finalizers of its garbage, must not run here too.
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        gc.freeze()
        try:
            for item in items:
                pickle.dump(item, sink, pickle.HIGHEST_PROTOCOL)
                sink.flush()
            end = _End()
        except Exception as error:
            end = _End(error, traceback.format_exc())
        pickle.dump(end, sink)
        sink.flush()
    finally:
        os._exit(0)


def _receive(source: BinaryIO) -> Iterator[_Item]:
    while True:
        try:
            item = pickle.load(source)
        except (EOFError, pickle.UnpicklingError):
            raise StoreError("the process that reads ahead was ended. Try again") from None
        if not isinstance(item, _End):
            yield item
        elif item.error:
            raise item.error from RuntimeError(item.trace)
        else:
            return
