"""The shells in which hosts run hooks, and how one command is written for sh and PowerShell."""

import re
import shlex
from collections.abc import Sequence
from pathlib import Path

from forge.core import system
from forge.core.context import Context

# To sh, `<#` is quoted text and `#>` begins a comment. To PowerShell, they enclose a comment.
_BEFORE_SH, _BEFORE_POWERSHELL = "echo \\'' <#' >/dev/null; ", "; exit #> | Out-Null; "
#: One quoted word of PowerShell, which also takes curly quotes for quotes.
POWERSHELL_WORD = r"(?:'[^']*')++"


class NoShell(str):
    """A program and its arguments that a host starts directly. They are quoted as for sh."""

    @classmethod
    def of(cls, words: Sequence[object]) -> "NoShell":
        """Return the command that has these words."""
        return cls(shlex.join(map(str, words)))

    @property
    def words(self) -> list[str]:
        """The program and its arguments."""
        return shlex.split(self)


def for_both(sh: str, powershell: str) -> str:
    """Return one command, of which each shell runs only its own part."""
    return f"{_BEFORE_SH}{sh}{_BEFORE_POWERSHELL}{powershell}"


def parts(command: str) -> tuple[str, str]:
    """Return a command's text for sh, and its text for PowerShell if it has one of its own."""
    sh, _, powershell = command.removeprefix(_BEFORE_SH).partition(_BEFORE_POWERSHELL)
    return (sh, powershell) if command.startswith(_BEFORE_SH) else (command, "")


def powershell_quote(word: str) -> str:
    """Return a word as PowerShell text in which nothing is expanded."""
    return "'" + re.sub("['\u2018-\u201b]", r"\g<0>\g<0>", word) + "'"


def powershell_call(words: Sequence[str]) -> str:
    """Return the PowerShell text that starts a program with some plain arguments."""
    return " ".join(["&", powershell_quote(words[0]), *words[1:]])


def powershell(context: Context) -> list[str]:
    """Return the PowerShell that hosts choose, with the options that go before a command."""
    return [system.which("pwsh", context.env) or "powershell", "-NoProfile", "-Command"]


def is_powershell(shell: Sequence[str]) -> bool:
    """Return whether the words that start a shell are those of PowerShell."""
    return shell[-1:] == ["-Command"]


def bash_or_powershell(context: Context) -> list[str]:
    """Return the shell of a host that takes PowerShell on Windows, and bash elsewhere."""
    return powershell(context) if system.IS_WINDOWS else ["bash", "-c"]


def sh_or_git_bash(context: Context) -> list[str]:
    """Return Claude Code's shell. On Windows without Git's bash, that is PowerShell."""
    if not system.IS_WINDOWS:
        return ["/bin/sh", "-c"]
    git = system.which("git", context.env)
    beside_git = str(Path(git).parent.parent / "bin/bash") if git else ""
    bash = system.which(context.env.get("CLAUDE_CODE_GIT_BASH_PATH") or beside_git, context.env)
    return [bash, "-c"] if bash else powershell(context)
