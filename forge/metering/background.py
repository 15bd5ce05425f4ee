"""One background thread that does a process's store work, a job at a time and in order.

An event loop can wait for it without blocking, and a finalizer can hand it work. Many callers
then queue here, instead of all polling the store's lock. `ThreadPoolExecutor` will not do: it
takes locks that a finalizer may already hold, and it accepts no work at exit.
"""

import atexit
import gc
import heapq
import itertools
import os
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

from forge.timeouts import BACKGROUND_SECONDS

Result = TypeVar("Result")
Job = Callable[[], object]


class _Background:
    def __init__(self) -> None:
        self.jobs: SimpleQueue[tuple[Job, Future[Any]]] = SimpleQueue()
        self.timers: list[tuple[float, int, Job]] = []
        #: What must be handed in before the process ends.
        self.duties: set[Job] = set()
        self.thread: threading.Thread | None = None
        self.starting = threading.RLock()
        #: The thread in which the garbage collector is running now.
        self.collector: int | None = None

    def start(self) -> None:
        with self.starting:
            if not self.thread:
                thread = threading.Thread(target=self._serve, name="forge-budget", daemon=True)
                thread.start()
                self.thread = thread
                gc.callbacks.append(self._note_collection)
                atexit.register(_hand_in)

    def _serve(self) -> None:
        while True:
            if self.timers and self.timers[0][0] <= time.monotonic():
                _run(heapq.heappop(self.timers)[2], Future())
            pause = max(0, self.timers[0][0] - time.monotonic()) if self.timers else None
            with suppress(Empty):
                _run(*self.jobs.get(timeout=pause))

    def _note_collection(self, phase: str, _: object) -> None:
        self.collector = threading.get_ident() if phase == "start" else None


_background = _Background()
_timer_numbers = itertools.count()


def submit(job: Callable[[], Result]) -> Future[Result]:
    """Queue a job, and return its future. This never blocks, and a finalizer may call it."""
    if not _background.thread:
        _background.start()
    future: Future[Result] = Future()
    _background.jobs.put((job, future))
    return future


def later(seconds: float, job: Job) -> None:
    """Run a job after a pause. Only another job may call this."""
    heapq.heappush(_background.timers, (time.monotonic() + seconds, next(_timer_numbers), job))


def add_duty(job: Job) -> None:
    """Run a job when the process exits, unless it is dropped before then."""
    _background.duties.add(job)


def drop_duty(job: Job) -> None:
    """Undo `add_duty`."""
    _background.duties.discard(job)


def wait(future: Future[Any], seconds: float = BACKGROUND_SECONDS) -> bool:
    """Wait for a future for a bounded time, and return whether it is done."""
    # The collector can interrupt code that holds the very lock which the job needs.
    # Once the interpreter is shutting down, the thread no longer runs.
    if _background.collector != threading.get_ident() and not sys.is_finalizing():
        with suppress(TimeoutError):
            future.exception(seconds)
    return future.done()


async def wait_async(future: Future[Any], seconds: float = BACKGROUND_SECONDS) -> bool:
    """Do the same as `wait` on an event loop. Cancelling the wait leaves the job running."""
    import asyncio

    if not future.done():
        loop, woken = asyncio.get_running_loop(), asyncio.Event()

        def wake(_: object) -> None:
            with suppress(RuntimeError):  # The loop may have been closed by now.
                loop.call_soon_threadsafe(woken.set)

        future.add_done_callback(wake)
        timer = loop.call_later(seconds, woken.set)
        try:
            await woken.wait()
        finally:
            timer.cancel()
    return future.done()


def catch_up() -> None:
    """Wait for the jobs that are queued now, so that a reader sees their spend."""
    if _background.thread:
        wait(submit(lambda: None))


def _run(job: Job, future: Future[Any]) -> None:
    try:
        future.set_result(job())
    except BaseException as error:
        future.set_exception(error)


def _hand_in() -> None:
    catch_up()
    for job in list(_background.duties):
        submit(job)
    catch_up()


def _start_afresh() -> None:
    """A forked child has no thread, and its parent's jobs are not its own."""
    global _background
    _background = _Background()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_start_afresh)
