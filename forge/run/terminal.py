"""The controlling terminal, which only one process group at a time may read."""

import os
import signal
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any


class Terminal:
    """This process's controlling terminal, wherever its standard streams lead."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._modes: list[Any] | None = None

    @classmethod
    def find(cls) -> "Terminal | None":
        """Return the controlling terminal, or None if there is none."""
        try:
            return cls(os.open("/dev/tty", os.O_RDWR))
        except OSError:
            return None

    def close(self) -> None:
        """Close this handle on the terminal."""
        os.close(self._descriptor)

    def is_held_by(self, group: int) -> bool:
        """Return whether a process group is in the foreground."""
        with suppress(OSError):
            return os.tcgetpgrp(self._descriptor) == group
        return False

    def is_ours_alone(self) -> bool:
        """Return whether this process has the keyboard, with no pager or script to share it."""
        with suppress(OSError):
            is_piped = any(_is_pipe(stream) for stream in (1, 2))
            return os.tcgetpgrp(0) == os.getpgrp() and not is_piped
        return False

    def give_to(self, group: int) -> None:
        """Put a process group in the foreground."""
        with _from_the_background(), suppress(OSError):
            os.tcsetpgrp(self._descriptor, group)

    def save_modes(self) -> None:
        """Remember the terminal's modes, unless that has been done already."""
        import termios

        with suppress(termios.error):
            self._modes = self._modes or termios.tcgetattr(self._descriptor)

    def restore_modes(self) -> None:
        """Put back the saved modes, because a killed program leaves its own behind."""
        import termios

        if self._modes and self.is_held_by(os.getpgrp()):
            with suppress(termios.error):
                termios.tcsetattr(self._descriptor, termios.TCSANOW, self._modes)


def _is_pipe(descriptor: int) -> bool:
    mode = os.fstat(descriptor).st_mode
    return stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode)  # Some shells make pipes of sockets.


@contextmanager
def _from_the_background() -> Iterator[None]:
    # A background group that sets the foreground one is stopped, unless it blocks this signal.
    previous = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTTOU])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, previous)
