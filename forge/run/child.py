"""A command in a process group of its own, with the terminal and signals passed through.

The command's group and Forge's own share one terminal. Forge's may hold a pager or a script, so
the terminal goes to whichever group the system last stopped for the want of it.
"""

import os
import signal
import subprocess
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress

from forge.core.errors import InputError
from forge.core.text import shown
from forge.run.interruption import classify
from forge.run.lifeline import Lifeline
from forge.run.terminal import Terminal

POLITE_SECONDS = 5.0
_FORWARDED = ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGUSR1", "SIGUSR2", "SIGWINCH")
_JOB_CONTROL = ("SIGTSTP", "SIGTTIN", "SIGTTOU")
_POSIX = os.name == "posix"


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
                command, env=environment, preexec_fn=self._lead_a_group if _POSIX else None
            )
        except OSError as error:
            if terminal and self._starts_in_front:
                terminal.give_to(os.getpgrp())
            raise InputError(
                f"{shown(command[0])} cannot be started ({error.strerror}). Check its name and PATH"
            ) from None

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
            self._status = classify(process.returncode, self._forwarded, had_terminal=had_terminal)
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
