"""Where a change's requests wait for room. It runs on the background thread, and needs no lock."""

import gc
import os
import time
from collections import deque
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple
from weakref import WeakValueDictionary

from forge.core.errors import ForgeError
from forge.metering import background
from forge.metering.account import Account

#: How often waiting requests look for room that another process has freed.
_POLL_SECONDS = 0.1
_POLLS_BEFORE_COLLECTING = 10


class Waiter(NamedTuple):
    """A request that wants room."""

    #: Tries once, and returns whether the request has its answer.
    attempt: Callable[[], bool]
    #: A time on the monotonic clock, after which an attempt always gives an answer.
    deadline: float
    tokens: int


class AdmissionQueue:
    """Where a change's requests wait for room. Only the first and the smallest poll the store."""

    def __init__(self) -> None:
        self._waiters: deque[Waiter] = deque()
        self._is_polling = False
        #: How many polls there have been since a request began to wait or a hold ended.
        self._idle_polls = 0
        self._unsaved: deque[Callable[[], None]] = deque()

    def join(self, waiter: Waiter) -> None:
        """Let a request try now, and again until it has an answer."""
        if not waiter.attempt():
            self._waiters.append(waiter)
            self._idle_polls = 0
            self._keep_polling()

    def wake(self) -> None:
        """Let waiting requests try again, because a hold has ended."""
        self._idle_polls = 0
        if self._waiters:
            background.submit(self._advance)

    def keep_unsaved(self, record: Callable[[], None]) -> None:
        """Keep a record that failed. No request is let in until it has been stored."""
        self._unsaved.append(record)

    def store_unsaved(self) -> None:
        """Store the records that failed, or raise the fault that still prevents it."""
        while self._unsaved:
            try:
                self._unsaved[0]()
            except ForgeError as error:
                if not error.spend_kept:
                    raise
            self._unsaved.popleft()

    def _advance(self) -> None:
        while self._waiters and self._waiters[0].attempt():
            self._waiters.popleft()
        while self._waiters:
            smallest = min(self._waiters, key=lambda each: each.tokens)
            if smallest is self._waiters[0] or not smallest.attempt():
                break
            self._waiters.remove(smallest)
        now = time.monotonic()
        self._waiters = deque(w for w in self._waiters if w.deadline > now or not w.attempt())

    def _keep_polling(self) -> None:
        if self._waiters and not self._is_polling:
            self._is_polling = True
            background.later(_POLL_SECONDS, self._poll)

    def _poll(self) -> None:
        self._is_polling = False
        self._idle_polls += 1
        if self._idle_polls == _POLLS_BEFORE_COLLECTING:
            gc.collect()  # A stream that was dropped unclosed keeps its hold until it is collected.
        self._advance()
        self._keep_polling()


_queues: WeakValueDictionary[tuple[int, Path, str], AdmissionQueue] = WeakValueDictionary()


def queue_of(account: Account) -> AdmissionQueue:
    """Return the queue that this process has for a change."""
    return _queues.setdefault((os.getpid(), account.project.root, account.change), AdmissionQueue())
