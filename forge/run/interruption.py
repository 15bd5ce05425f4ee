"""Tells an interrupted command from a failed one, and passes the interruption on to the caller."""

import os
import signal
from collections.abc import Collection

_ENDING = ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT")
_SHELL_OFFSET = 128


class Interruption(int):
    """The exit status of a command that was ended by a signal meant for the whole job."""

    number: int
    #: The terminal sent the signal to the command alone, so the rest of the job has yet to get it.
    is_from_terminal: bool

    def __new__(cls, status: int, number: int, *, is_from_terminal: bool) -> "Interruption":
        self = super().__new__(cls, status)
        self.number, self.is_from_terminal = number, is_from_terminal
        return self


def classify(status: int, forwarded: Collection[int], *, had_terminal: bool) -> int:
    """Return an exit status as an `Interruption` if it is one, and otherwise as it is."""
    # A program that tidies up after a signal reports it in the way that shells do.
    number = -status if status < 0 else status - _SHELL_OFFSET
    if number in forwarded and signal.Signals(number).name in _ENDING:
        return Interruption(status, number, is_from_terminal=False)
    # Forge cannot see the keys that the command gets, so it infers them as a shell does.
    if had_terminal and (number == signal.SIGINT or status == -signal.SIGQUIT):
        return Interruption(status, number, is_from_terminal=True)
    return status


def die_by(number: int, *, whole_job: bool = False) -> int:
    """End this process by a signal, because a shell stops its loop for that and for no exit code.

    Return the usual exit code where that cannot be done, as in a container's first process.
    """
    if os.name == "posix":
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # SIGQUIT would leave a core file.
        signal.signal(number, signal.SIG_DFL)
        os.kill(0 if whole_job else os.getpid(), number)
    return _SHELL_OFFSET + number
