"""Decides how long a hook may take."""

import time

from forge.core.context import Context

#: Hosts are promised an answer within five seconds, which includes start-up and a late alert.
DEADLINE_SECONDS = 3.6
#: On a busy machine a hook may take this much longer. Hosts give up on it after ten seconds.
BUSY_EXTRA_SECONDS = 4.4
#: A hook that has lost this much of its time to waiting, before any lock, is on a busy machine.
_BUSY_AFTER_SECONDS = 0.5


class Allowance:
    """Counts a hook's time from when its client began, so that a second try gets no more."""

    def __init__(self, context: Context) -> None:
        #: The context with the usual deadline.
        self.context = context.with_deadline(DEADLINE_SECONDS)
        self._cpu_seconds = time.thread_time()

    def is_machine_busy(self) -> bool:
        """Return whether the hook has had to wait for a processor, or for the worker."""
        gone = DEADLINE_SECONDS - self.context.seconds_left(DEADLINE_SECONDS)
        return gone - (time.thread_time() - self._cpu_seconds) > _BUSY_AFTER_SECONDS
