"""A command in a process group of its own, with the terminal and signals passed through."""

import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from forge.core.errors import InputError
from forge.core.text import shown

POLITE_SECONDS = 5.0
_FORWARDED = ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGUSR1", "SIGUSR2", "SIGWINCH")
_POSIX = os.name == "posix"


class Child:
    """A running command, with its whole process group."""

    def __init__(self, command: Sequence[str], environment: Mapping[str, str]) -> None:
        self._has_terminal = _in_foreground()
        self._terminal_modes = _terminal_modes() if self._has_terminal else None
        try:
            self._process = subprocess.Popen(
                command, env=environment, preexec_fn=self._lead_a_group if _POSIX else None
            )
        except OSError as error:
            self.take_terminal_back()
            raise InputError(
                f"{shown(command[0])} cannot be started ({error.strerror}). Check its name and PATH"
            ) from None

    def status(self) -> int | None:
        """Return its exit status, which is negative after a signal, or None while it runs."""
        process = self._process
        if _POSIX and process.returncode is None:
            pid, state = os.waitpid(process.pid, os.WNOHANG | os.WUNTRACED)
            if pid and os.WIFSTOPPED(state):
                self._suspend_with_it()
            elif pid:
                process.returncode = os.waitstatus_to_exitcode(state)
            return process.returncode
        return process.poll()

    def send(self, number: int) -> bool:
        """Signal the whole group. Return False if nothing is left of it."""
        try:
            os.killpg(self._process.pid, number)
        except (ProcessLookupError, PermissionError):
            return False
        return True

    def end(self) -> None:
        """Ask the group to end, and kill it if it does not."""
        if not _POSIX:
            self._process.terminate()
            self._process.wait()
            return
        self.send(signal.SIGTERM)
        self.send(signal.SIGCONT)
        deadline = time.monotonic() + POLITE_SECONDS
        while time.monotonic() < deadline and (self._process.poll() is None or self.send(0)):
            time.sleep(0.02)
        self.send(signal.SIGKILL)
        self._process.wait()
        self.take_terminal_back()
        if self._terminal_modes:  # a killed program leaves the terminal as it had set it
            import termios

            with suppress(termios.error):
                termios.tcsetattr(0, termios.TCSANOW, self._terminal_modes)

    def take_terminal_back(self) -> None:
        """Make this process's group the terminal's foreground again."""
        if self._has_terminal:
            _give_terminal(os.getpgrp())
            self._has_terminal = False

    def _lead_a_group(self) -> None:
        os.setpgid(0, 0)
        if self._has_terminal:
            _give_terminal(os.getpid())

    def _suspend_with_it(self) -> None:
        """After Ctrl-Z the shell must see this process stop too, and `fg` must resume both."""
        if not os.isatty(0):
            return
        self.take_terminal_back()
        os.killpg(os.getpgrp(), signal.SIGTSTP)
        self._has_terminal = _in_foreground()
        if self._has_terminal:
            _give_terminal(self._process.pid)
        self.send(signal.SIGCONT)


@contextmanager
def supervised(command: Sequence[str], environment: Mapping[str, str]) -> Iterator[Child]:
    """Start a command, and end it when the block ends, since nothing would watch it then."""
    children: list[Child] = []
    early_signals: list[int] = []

    def forward(number: int, frame: object) -> None:
        if children:
            children[0].send(number)
        else:
            early_signals.append(number)

    with ExitStack() as cleanup:
        for name in _FORWARDED if _POSIX else ():
            number = getattr(signal, name)
            if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
                cleanup.callback(signal.signal, number, signal.signal(number, forward))
        children.append(child := Child(command, environment))
        cleanup.callback(child.take_terminal_back)
        cleanup.callback(lambda: child.end() if child.status() is None else None)
        for number in early_signals:
            child.send(number)
        yield child


def _in_foreground() -> bool:
    with suppress(OSError):
        return _POSIX and sys.stdin is not None and os.tcgetpgrp(0) == os.getpgrp()
    return False


def _terminal_modes() -> list[Any]:
    import termios

    return termios.tcgetattr(0)


def _give_terminal(group: int) -> None:
    # A background group that sets the foreground one is stopped, unless it ignores this signal.
    previous = signal.signal(signal.SIGTTOU, signal.SIG_IGN)
    with suppress(OSError):
        os.tcsetpgrp(0, group)
    signal.signal(signal.SIGTTOU, previous)
