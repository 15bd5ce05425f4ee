"""A command in a process group of its own, with the terminal and signals passed through.

The command's group and Forge's own share one terminal. Forge's may hold a pager or a script, so
the terminal goes to whichever group the system last stopped for the want of it.
"""

import os
import signal
import stat
import subprocess
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from forge.core.errors import InputError
from forge.core.text import shown
from forge.run.lifeline import Lifeline
from forge.run.processes import Family, startable
from forge.timeouts import wait_until

POLITE_SECONDS = 5.0
_FORWARDED = ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGUSR1", "SIGUSR2", "SIGWINCH")
_JOB_CONTROL = ("SIGTSTP", "SIGTTIN", "SIGTTOU")
_POSIX = os.name == "posix"
_ENDING = ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT")
_SHELL_OFFSET = 128


class Terminal:
    """This process's controlling terminal, which only one process group at a time may read."""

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


class Child:
    """A running command, with its whole process group."""

    def __init__(
        self,
        command: Sequence[str],
        environment: Mapping[str, str],
        terminal: Terminal | None = None,
        lifeline: Lifeline | None = None,
    ) -> None:
        self._terminal, self._lifeline = terminal, lifeline
        self._forwarded: set[int] = set()
        self._status: int | None = None
        self._starts_in_front = bool(terminal and terminal.is_ours_alone())
        if terminal and self._starts_in_front:
            terminal.save_modes()
        try:
            self._process = subprocess.Popen(
                startable(command, environment),
                env=environment,
                preexec_fn=self._lead_a_group if _POSIX else None,
            )
        except OSError as error:
            if terminal and self._starts_in_front:
                terminal.give_to(os.getpgrp())
            raise InputError(
                f"{shown(command[0])} cannot be started ({error.strerror}). Check its name and PATH"
            ) from None
        self.family = Family(self._process.pid)

    def status(self) -> int | None:
        """Return its exit status, which is negative after a signal, or None while it runs.

        The status is an `Interruption` if the signal came from the person or from the caller.
        """
        process = self._process
        if not _POSIX:
            return process.poll()
        if process.returncode is None:
            pid, state = os.waitpid(process.pid, os.WNOHANG | os.WUNTRACED)
            if pid and os.WIFSTOPPED(state):
                self._answer_stop(os.WSTOPSIG(state))
            elif pid:
                process.returncode = os.waitstatus_to_exitcode(state)
        if self._status is None and process.returncode is not None:
            had_terminal = self._has_terminal()
            self._status = _classify(process.returncode, self._forwarded, had_terminal=had_terminal)
        return self._status

    def send(self, number: int) -> bool:
        """Signal the whole group. Return False if nothing is left of it."""
        try:
            os.killpg(self._process.pid, number)
        except (ProcessLookupError, PermissionError):
            return False
        return True

    def forward(self, number: int) -> None:
        """Act for the command on a signal that this process has received."""
        if not _asks_for_terminal(number):
            self._forwarded.add(number)
            self.send(number)
        elif self._has_terminal() or self._is_in_front():
            self.take_terminal_back()
            os.killpg(os.getpgrp(), signal.SIGCONT)
        else:  # The whole job is in the background, and the command must not run on unwatched.
            self.send(signal.SIGSTOP)
            _stop_job(number)
            self.send(signal.SIGCONT)

    def end(self) -> None:
        """Ask the group to end, and kill it if it does not."""
        if not _POSIX:
            self.family.kill()
            self._process.wait()
            return
        self.send(signal.SIGTERM)
        self.send(signal.SIGCONT)
        wait_until(lambda: self._process.poll() is not None and not self.send(0), POLITE_SECONDS)
        self.send(signal.SIGKILL)
        self._process.wait()
        self.take_terminal_back()
        if self._terminal:
            self._terminal.restore_modes()

    def take_terminal_back(self) -> None:
        """Make this process's group the terminal's foreground again, if the command's is."""
        if self._terminal and self._has_terminal():
            self._terminal.give_to(os.getpgrp())

    def _has_terminal(self) -> bool:
        return bool(self._terminal and self._terminal.is_held_by(self._process.pid))

    def _is_in_front(self) -> bool:
        return bool(self._terminal and self._terminal.is_held_by(os.getpgrp()))

    def _lead_a_group(self) -> None:
        # This runs before the command does, so that no moment is left uncovered.
        os.setpgid(0, 0)
        if self._lifeline:
            self._lifeline.attach(os.getpid())
        if self._terminal and self._starts_in_front:
            self._terminal.give_to(os.getpid())

    def _answer_stop(self, number: int) -> None:
        """Give the command the terminal that it asks for, or else stop with it until `fg`."""
        had_terminal, asks = self._has_terminal(), _asks_for_terminal(number)
        if not self._terminal or (number == signal.SIGSTOP and not had_terminal):
            return  # Whoever paused the command will resume it.
        if not (asks and (had_terminal or self._is_in_front())):
            self.take_terminal_back()
            _stop_job(number if asks else signal.SIGTSTP)
            self._forwarded.discard(signal.SIGTSTP)
        if (asks or had_terminal) and self._is_in_front():
            self._terminal.save_modes()
            self._terminal.give_to(self._process.pid)
        self.send(signal.SIGCONT)
        if signal.SIGTSTP in self._forwarded:  # Resuming cancels a Ctrl-Z that was still waiting.
            self.send(signal.SIGTSTP)


@contextmanager
def supervised(command: Sequence[str], environment: Mapping[str, str]) -> Iterator[Child]:
    """Start a command, and end it when the block ends, since nothing would watch it then."""
    children: list[Child] = []
    early_signals: list[int] = []

    def forward(number: int, frame: object) -> None:
        if children:
            children[0].forward(number)
        else:
            early_signals.append(number)

    with ExitStack() as cleanup:
        terminal, lifeline, names = None, None, []
        if _POSIX:
            terminal, lifeline, names = Terminal.find(), Lifeline(), [*_FORWARDED]
            cleanup.callback(lifeline.release)
        if terminal:
            cleanup.callback(terminal.close)
            names += _JOB_CONTROL
        for name in names:
            number = getattr(signal, name)
            if signal.getsignal(number) != signal.SIG_IGN:  # Under nohup it stays ignored.
                cleanup.callback(signal.signal, number, signal.signal(number, forward))
        child = Child(command, environment, terminal, lifeline)
        children.append(child)
        cleanup.callback(child.take_terminal_back)
        cleanup.callback(lambda: child.end() if child.status() is None else None)
        for number in early_signals:
            child.forward(number)
        yield child


def _asks_for_terminal(number: int) -> bool:
    return number in (signal.SIGTTIN, signal.SIGTTOU)


def _stop_job(number: int) -> None:
    """Stop this process's group, so that the shell sees it, and return once it is resumed."""
    handler = signal.signal(number, signal.SIG_DFL)
    with suppress(OSError):
        os.killpg(os.getpgrp(), number)
    signal.signal(number, handler)


class Interruption(int):
    """The exit status of a command that was ended by a signal meant for the whole job."""

    number: int
    #: The terminal sent the signal to the command alone, so the rest of the job has yet to get it.
    is_from_terminal: bool

    def __new__(cls, status: int, number: int, *, is_from_terminal: bool) -> "Interruption":
        self = super().__new__(cls, status)
        self.number, self.is_from_terminal = number, is_from_terminal
        return self


def _classify(status: int, forwarded: Collection[int], *, had_terminal: bool) -> int:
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
    if _POSIX:
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # SIGQUIT would leave a core file.
        signal.signal(number, signal.SIG_DFL)
        os.kill(0 if whole_job else os.getpid(), number)
    return _SHELL_OFFSET + number
