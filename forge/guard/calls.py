"""Describes one call of a program: its arguments, and the things that it can do."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from forge.guard.paths import Files, absolute


class Refused(Exception):
    """The command would do something that only a person may do. Any message is advice."""


class Arguments(NamedTuple):
    """Holds a program's options, each with its value, and its other arguments."""

    options: list[tuple[str, str]]
    operands: list[str]

    def has(self, names: str) -> bool:
        """Return whether any of these options, which are parted by spaces, is given."""
        return bool(self.values(names))

    def values(self, names: str) -> list[str]:
        """Return the values of these options, which are parted by spaces."""
        wanted = names.split()
        return [value for name, value in self.options if name in wanted]


class ProgramCall(NamedTuple):
    """Gives a rule what it needs to judge one call of a program.

    `run` checks a command that the program starts. It takes that command's words and folder, and
    returns what the command would print.
    """

    words: Sequence[str]
    cwd: str
    stdin: str
    files: Files
    run: Callable[[Sequence[str], str], str]

    def arguments(self, valued: str = "", *, options_first: bool = False) -> Arguments:
        """Sort the words into options and operands. `valued` names the options that take a value.

        With `options_first`, everything from the first operand on is an operand.
        """
        found, takes_value, rest = Arguments([], []), valued.split(), iter(self.words)
        for word in rest:
            if word == "--":
                found.operands.extend(rest)
            elif word.startswith("--"):
                name, sign, value = word.partition("=")
                if name in takes_value and not sign:
                    value = next(rest, "")
                found.options.append((name, value))
            elif word.startswith("-") and word != "-":
                for end, letter in enumerate(word[1:32], 2):
                    if f"-{letter}" in takes_value:
                        found.options.append((f"-{letter}", word[end:] or next(rest, "")))
                        break
                    found.options.append((f"-{letter}", ""))
            else:
                found.operands.extend([word, *rest] if options_first else [word])
        return found

    def path(self, name: str) -> str:
        """Return the absolute path that a name means to this program."""
        return absolute(self.cwd, name)

    def writes(self, names: Sequence[str]) -> None:
        """Refuse the call if writing to any of these files would change a protected one."""
        if any(self.files.is_written_through(self.path(name)) for name in names):
            raise Refused

    def removes(self, names: Sequence[str], *, folders: bool) -> None:
        """Refuse the call if any name is protected or, with `folders`, holds a protected file."""
        is_lost = self.files.holds if folders else self.files.protects
        if any(is_lost(self.path(name)) for name in names):
            raise Refused


# A rule raises `Refused`, or returns what the program would print. None means that is not known.
Rule = Callable[[ProgramCall], str | None]
