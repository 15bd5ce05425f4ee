"""Bounds the work that one command can cause."""

import time

MAX_CODE_BYTES = 500_000  # The bodies of heredocs do not count.
MAX_TEXT_CHARACTERS = 20_000_000
MAX_DEPTH = 50
MAX_PIPES = 2_000  # The parser's memory grows with the square of a broken pipeline's length.
MAX_SECONDS = 1


class PastLimit(Exception):
    """The command is too much to check. The message gives the reason as a clause."""


class Limits:
    """Tracks the time, the pipes and the nesting depth of one check.

    Each `with` block counts as one level of nesting.
    """

    def __init__(self) -> None:
        # The thread's own processor time, so that a busy machine causes no refusal.
        self._deadline = time.thread_time() + MAX_SECONDS
        self._depth = 0
        self._pipes = 0

    def __enter__(self) -> None:
        self._depth += 1
        if self._depth > MAX_DEPTH:
            raise PastLimit(f"it nests more than {MAX_DEPTH} levels deep")
        self.check()

    def __exit__(self, *_: object) -> None:
        self._depth -= 1

    def count_pipe(self) -> None:
        """Count one pipe, and raise `PastLimit` if there are too many."""
        self._pipes += 1
        if self._pipes > MAX_PIPES:
            raise PastLimit(f"it has more than {MAX_PIPES:,} pipes")

    def is_out_of_time(self) -> bool:
        """Return whether the check has used up its time."""
        return time.thread_time() > self._deadline

    def check(self, characters: int = 0) -> None:
        """Raise `PastLimit` if the time is up, or if a text of this length is too long."""
        if characters > MAX_TEXT_CHARACTERS:
            raise PastLimit(f"it comes to more than {MAX_TEXT_CHARACTERS:,} characters")
        if self.is_out_of_time():
            raise PastLimit(f"checking it takes more than {MAX_SECONDS} s")
